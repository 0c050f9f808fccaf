package redisstore

import (
	"errors"
	"fmt"
	"strings"

	"github.com/redis/rueidis"

	"github.com/kasket-go/kasket/store/internal/address"
)

const defaultPort = "6379"

// checkOptions returns option with its own copy of the addresses, in the form that is dialed.
func checkOptions(option rueidis.ClientOption) (rueidis.ClientOption, error) {
	switch {
	case len(option.InitAddress) == 0:
		return option, errors.New("InitAddress lacks an address")
	case option.SelectDB < 0:
		return option, fmt.Errorf("SelectDB is %d, which is no database", option.SelectDB)
	case option.Dialer.Timeout < 0 || option.Sentinel.Dialer.Timeout < 0:
		return option, errors.New("Dialer.Timeout is negative")
	}
	addrs := make([]string, len(option.InitAddress))
	for i, given := range option.InitAddress {
		addr, ok := dialAddress(&option, given)
		if !ok {
			// Not quoted, in case it holds a password.
			return option, fmt.Errorf("address %d is not host:port, with a port from 1 to 65535", i+1)
		}
		addrs[i] = addr
	}
	option.InitAddress = addrs
	return option, nil
}

func dialAddress(option *rueidis.ClientOption, given string) (string, bool) {
	if option.DialCtxFn == nil && option.DialFn == nil {
		return address.HostPort(given, defaultPort)
	}
	// Only the dial function knows what its addresses look like.
	addr := strings.TrimSpace(given)
	return addr, addr != ""
}

// forSentinels returns the options for connecting to a sentinel.
func forSentinels(option rueidis.ClientOption) rueidis.ClientOption {
	s := option.Sentinel
	option.Username = s.Username
	option.Password = s.Password
	option.ClientName = s.ClientName
	option.Dialer = s.Dialer
	option.TLSConfig = s.TLSConfig
	option.SelectDB = 0
	option.ClientNoEvict = false
	return option
}
