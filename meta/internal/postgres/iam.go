package postgres

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/rds/auth"
	"github.com/aws/smithy-go/logging"
	"github.com/jackc/pgx/v5"
)

const awsCredentialsTimeout = 10 * time.Second

// rdsHost matches the names of RDS, Aurora and RDS Proxy, and captures the region.
var rdsHost = regexp.MustCompile(`\.([a-z]+(?:-[a-z]+)+-\d+)\.rds\.amazonaws\.com(?:\.cn)?$`)

// rdsTokens makes IAM passwords from the AWS SDK's usual environment variables and files.
type rdsTokens struct {
	// renewing is kept if its credentials renew themselves. Plain keys are read each time, so that they can be rotated.
	renewing atomic.Pointer[aws.Config]
}

func (r *rdsTokens) settings(ctx context.Context) (aws.Config, error) {
	if kept := r.renewing.Load(); kept != nil {
		return *kept, nil
	}
	return config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
}

// next returns the password for one connection. RDS accepts it for 15 minutes.
func (r *rdsTokens) next(ctx context.Context, c *pgx.ConnConfig) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, awsCredentialsTimeout)
	defer cancel()
	settings, err := r.settings(ctx)
	if err != nil {
		return "", errors.New("cannot load the AWS configuration for an RDS IAM token; check the AWS_* variables and ~/.aws/config")
	}
	if match := rdsHost.FindStringSubmatch(c.Host); match != nil {
		settings.Region = match[1]
	}
	if settings.Region == "" {
		return "", errors.New("an RDS IAM token needs the database's region; set AWS_REGION")
	}
	token, err := auth.BuildAuthToken(ctx, net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))), settings.Region, c.User, settings.Credentials)
	if err != nil {
		// The error is left out because it can quote a credential program's output.
		return "", errors.New("there are no AWS credentials to make an RDS IAM token from; " +
			"give a password, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
	}
	if credentials, err := settings.Credentials.Retrieve(ctx); err == nil && credentials.CanExpire {
		r.renewing.Store(&settings)
	}
	return token, nil
}
