package meta

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strconv"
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

// loadAWS reads the SDK's usual variables and files. The credentials that it returns renew themselves.
func loadAWS() (aws.Config, error) {
	ctx, cancel := context.WithTimeout(context.Background(), awsCredentialsTimeout)
	defer cancel()
	return config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
}

// rdsToken makes the password for one connection. RDS accepts it for 15 minutes.
func rdsToken(ctx context.Context, load func() (aws.Config, error), c *pgx.ConnConfig) (string, error) {
	settings, err := load()
	if err != nil {
		return "", errors.New("cannot load the AWS configuration for an RDS IAM token; check the AWS_* variables and ~/.aws/config")
	}
	if match := rdsHost.FindStringSubmatch(c.Host); match != nil {
		settings.Region = match[1]
	}
	if settings.Region == "" {
		return "", errors.New("an RDS IAM token needs the database's region; set AWS_REGION")
	}
	ctx, cancel := context.WithTimeout(ctx, awsCredentialsTimeout)
	defer cancel()
	token, err := auth.BuildAuthToken(ctx, net.JoinHostPort(c.Host, strconv.Itoa(int(c.Port))), settings.Region, c.User, settings.Credentials)
	if err != nil {
		// The error is left out because it can quote a credential program's output.
		return "", errors.New("there are no AWS credentials to make an RDS IAM token from; " +
			"give a password, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
	}
	return token, nil
}
