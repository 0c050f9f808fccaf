package redisstore

import (
	"fmt"
	"testing"

	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// optionsOf is Open without connecting.
func optionsOf(url string) (rueidis.ClientOption, error) {
	option, err := parseURL(url)
	if err != nil {
		return option, err
	}
	return checkOptions(option)
}

func TestOrdinarySpellingsOfURLs(t *testing.T) {
	// The addresses, password, database, and whether TLS is on.
	for url, want := range map[string]string{
		"a:1":                          `[a:1] "" 0 false`,
		"a":                            `[a:6379] "" 0 false`,
		"redis://a:/1":                 `[a:6379] "" 1 false`,
		"unix://:p,q@/r.sock":          `[/r.sock] "p,q" 0 false`,
		"redis://a:1?addr=:2&addr=b":   `[a:1 a:2 b:6379] "" 0 false`,
		"redis:1":                      `[redis:1] "" 0 false`,
		":1":                           `[localhost:1] "" 0 false`,
		"10.0.0.1:1/2":                 `[10.0.0.1:1] "" 2 false`,
		"::1":                          `[[::1]:6379] "" 0 false`,
		"redis://[::1]":                `[[::1]:6379] "" 0 false`,
		"u:p@a:1":                      `[a:1] "p" 0 false`,
		" redis://:p%40,q@a:1/3\r\n":   `[a:1] "p@,q" 3 false`,
		"REDISS://a":                   `[a:6379] "" 0 true`,
		"valkey://a/":                  `[a:6379] "" 0 false`,
		"a:1, b:2,":                    `[a:1 b:2] "" 0 false`,
		"rediss://:p@a,b:2?addr=c:3":   `[a:6379 b:2 c:3] "p" 0 true`,
		"/run/r.sock\n":                `[/run/r.sock] "" 0 false`,
		"unix:/run/r.sock":             `[/run/r.sock] "" 0 false`,
		"UNIX://:p@/run/r@1.sock?db=4": `[/run/r@1.sock] "p" 4 false`,
	} {
		o, err := optionsOf(url)
		if assert.NoError(t, err, url) {
			got := fmt.Sprintf("%v %q %d %t", o.InitAddress, o.Password, o.SelectDB, o.TLSConfig != nil)
			assert.Equal(t, want, got, url)
		}
	}
}

func TestBadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, url := range []string{
		"", "\n", ",", "redis://", "unix://", "redis:secret", "6379", "a:0", "a:65536", "a:1,b:secret", "a b",
		"a:1,password=secret",
		"http://:secret@a:1",
		"redis://:secret@a:port",
		"redis://:secret%zz@a:1",
		"redis://a:1/secret@a:1",
		"redis://a:1?secret@a:1",
		"redis://a:1#secret@a:1",
		"redis://:secret@a:1/secret",
		"redis://:secret@a:1/-1",
		"redis://a:1?sentinel_password=secret%zz",
		"redis://:secret@a:1?dial_timeout=soon",
	} {
		_, err := optionsOf(url)
		if assert.Error(t, err, url) {
			assert.NotContains(t, err.Error(), "secret")
		}
	}
}

func TestURLWithoutPasswordGetsNoAdviceOnPasswords(t *testing.T) {
	_, err := optionsOf("a:port")
	require.Error(t, err)
	assert.NotContains(t, err.Error(), "password")
}
