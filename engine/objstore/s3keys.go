package objstore

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
)

// keysFileInterval is how often keys that came from a file are read again.
const keysFileInterval = time.Second

// followKeysFile lets an operator rotate the keys in ~/.aws/credentials while a node runs. The SDK renews every other
// kind of credentials, but reads that file only once.
func followKeysFile(ctx context.Context, provider aws.CredentialsProvider) aws.CredentialsProvider {
	first, err := provider.Retrieve(ctx)
	env, envErr := config.NewEnvConfig()
	if err != nil || envErr != nil || !strings.HasPrefix(first.Source, "SharedConfigCredentials") {
		return provider
	}
	return &keysFile{env: env, keys: first, readAt: time.Now()}
}

type keysFile struct {
	env config.EnvConfig

	mutex  sync.Mutex
	keys   aws.Credentials
	readAt time.Time
}

// Retrieve keeps the last good keys if the file has none, which happens while it is being rewritten.
func (f *keysFile) Retrieve(ctx context.Context) (aws.Credentials, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if time.Since(f.readAt) >= keysFileInterval {
		f.readAt = time.Now()
		profile, err := config.LoadSharedConfigProfile(ctx, cmp.Or(f.env.SharedConfigProfile, config.DefaultSharedConfigProfile),
			func(files *config.LoadSharedConfigOptions) {
				files.CredentialsFiles = []string{cmp.Or(f.env.SharedCredentialsFile, config.DefaultSharedCredentialsFilename())}
				files.ConfigFiles = []string{cmp.Or(f.env.SharedConfigFile, config.DefaultSharedConfigFilename())}
			})
		if err == nil && profile.Credentials.HasKeys() {
			f.keys = profile.Credentials
		}
	}
	return f.keys, nil
}
