package redisstore

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store/internal/address"
)

const defaultHost = "localhost"

// These errors quote nothing: when a password is not escaped, any part of the URL may be a piece of it.
var (
	errNoAddress  = errors.New("the URL has no address, as redis://host:6379 has")
	errBadAddress = errors.New("malformed URL; it should look like redis://host:6379/0")
	errUnescaped  = errors.New("malformed URL; check the address, and percent-encode special characters in a password")
)

var (
	scheme = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]*:/`)
	// networkURL matches the scheme with any credentials, the hosts, and the rest.
	networkURL = regexp.MustCompile(`(?s)^([^/]*//(?:[^/?#]*@)?)([^/?#@]+)([/?#].*)?$`)
)

func parseURL(raw string) (rueidis.ClientOption, error) {
	u, err := standardURL(raw)
	if err != nil {
		return rueidis.ClientOption{}, err
	}
	option, err := rueidis.ParseURL(u.String())
	if err != nil {
		// The text is "redis: what is wrong: the offending part".
		what, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "redis: "), ":")
		return rueidis.ClientOption{}, errors.New(what)
	}
	option.Sentinel.Dialer = option.Dialer
	option.Sentinel.TLSConfig = option.TLSConfig
	option.Sentinel.Username = u.Query().Get("sentinel_username")
	option.Sentinel.Password = u.Query().Get("sentinel_password")
	return option, nil
}

// standardURL brings the usual ways to write an address into the form that rueidis reads.
func standardURL(raw string) (*url.URL, error) {
	malformed := errBadAddress
	if strings.Contains(raw, "@") {
		malformed = errUnescaped
	}
	raw, otherHosts, ok := cutOtherHosts(withScheme(strings.TrimSpace(raw)))
	if !ok {
		return nil, malformed
	}
	u, err := url.Parse(raw)
	if err != nil || u.Fragment != "" {
		return nil, malformed
	}
	isSocket := u.Scheme == "unix"
	switch {
	case !isSocket && strings.Contains(u.EscapedPath()+u.RawQuery, "@"):
		return nil, malformed
	case isSocket && u.Path == "", !isSocket && u.Host == "":
		return nil, errNoAddress
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("malformed URL parameters")
	}
	query["addr"] = append(otherHosts, query["addr"]...)
	for i, given := range query["addr"] {
		addr, ok := fullAddress(given, cmp.Or(u.Hostname(), defaultHost))
		if !ok {
			return nil, malformed
		}
		query["addr"][i] = addr
	}
	u.Path = strings.TrimSuffix(u.Path, "/")
	u.RawQuery = query.Encode()
	return u, nil
}

func withScheme(raw string) string {
	switch {
	case scheme.MatchString(raw):
		return raw
	case strings.HasPrefix(raw, "/"):
		return "unix://" + raw
	}
	return "redis://" + raw
}

// cutOtherHosts leaves only the first host in a URL such as redis://a:1,b:2/0.
// It reports false if that one is malformed.
func cutOtherHosts(raw string) (rest string, otherHosts []string, ok bool) {
	parts := networkURL.FindStringSubmatch(raw)
	if parts == nil {
		return raw, nil, true
	}
	hosts := address.Split(parts[2])
	if len(hosts) == 0 {
		return "", nil, false
	}
	first, ok := fullAddress(hosts[0], defaultHost)
	return parts[1] + first + parts[3], hosts[1:], ok
}

// fullAddress fills in a missing host or port, which the versions of rueidis do in different ways.
func fullAddress(given, fallbackHost string) (string, bool) {
	addr, ok := address.HostPort(given, defaultPort)
	if port, hostless := strings.CutPrefix(addr, ":"); hostless {
		addr = net.JoinHostPort(fallbackHost, port)
	}
	return addr, ok
}
