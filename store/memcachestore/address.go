package memcachestore

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kasket-go/kasket/store/internal/address"
)

const defaultPort = "11211"

var scheme = regexp.MustCompile(`(?i)^(memcached?|tcp|unix)://`)

// parseAddresses returns each address of the lists once, in order, as host:port
// or a path. Its errors quote nothing, in case an address is a URL with a password.
func parseAddresses(lists []string) ([]string, error) {
	if len(lists) == 0 {
		return nil, errors.New("no address")
	}
	var addrs []string
	for _, list := range lists {
		items := address.Split(list)
		if len(items) == 0 {
			return nil, fmt.Errorf("address %d is empty", len(addrs)+1)
		}
		for _, item := range items {
			addr, ok := parseAddress(item)
			if !ok {
				return nil, fmt.Errorf("address %d is neither host:port nor a socket's absolute path", len(addrs)+1)
			}
			addrs = append(addrs, addr)
		}
	}
	slices.Sort(addrs)
	return slices.Compact(addrs), nil
}

func parseAddress(addr string) (string, bool) {
	addr = scheme.ReplaceAllString(addr, "")
	if isSocketPath(addr) {
		return addr, true
	}
	return address.HostPort(strings.TrimSuffix(addr, "/"), defaultPort)
}

func isSocketPath(addr string) bool { return strings.HasPrefix(addr, "/") }
