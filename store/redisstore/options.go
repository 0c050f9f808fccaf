package redisstore

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/redis/rueidis"
)

// parseURL quotes nothing in its errors: when a password is not escaped, any
// part of the URL may be a piece of it.
func parseURL(raw string) (rueidis.ClientOption, error) {
	u, err := url.Parse(raw)
	if err != nil || u.Fragment != "" || u.Scheme != "unix" && strings.Contains(u.EscapedPath()+u.RawQuery, "@") {
		return rueidis.ClientOption{}, errors.New("malformed URL; special characters in a password must be percent-encoded")
	}
	if u.Scheme == "unix" && u.Path == "" || u.Scheme != "unix" && u.Host == "" {
		return rueidis.ClientOption{}, errors.New("the URL has no address, as redis://host:6379 has")
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return rueidis.ClientOption{}, errors.New("malformed URL parameters")
	}
	option, err := rueidis.ParseURL(raw)
	if err != nil {
		// The text is "redis: what is wrong: the offending part".
		what, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "redis: "), ":")
		return rueidis.ClientOption{}, errors.New(what)
	}
	option.Sentinel.Dialer = option.Dialer
	option.Sentinel.TLSConfig = option.TLSConfig
	option.Sentinel.Username = query.Get("sentinel_username")
	option.Sentinel.Password = query.Get("sentinel_password")
	return option, nil
}

func validate(option rueidis.ClientOption) error {
	switch {
	case len(option.InitAddress) == 0 || slices.Contains(option.InitAddress, ""):
		return errors.New("InitAddress lacks an address")
	case option.SelectDB < 0:
		return fmt.Errorf("SelectDB is %d, which is no database", option.SelectDB)
	case option.Dialer.Timeout < 0 || option.Sentinel.Dialer.Timeout < 0:
		return errors.New("Dialer.Timeout is negative")
	}
	return nil
}

// forSentinels returns the options for connecting to a sentinel.
func forSentinels(option rueidis.ClientOption) rueidis.ClientOption {
	s := option.Sentinel
	option.Username, option.Password, option.ClientName = s.Username, s.Password, s.ClientName
	option.Dialer, option.TLSConfig = s.Dialer, s.TLSConfig
	option.SelectDB, option.ClientNoEvict = 0, false
	return option
}
