// Package address reads the TCP addresses of cache servers.
package address

import (
	"cmp"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// HostPort returns addr as host:port, with defaultPort if it names none. It
// ignores surrounding space, and reports false if addr is not one address.
func HostPort(addr, defaultPort string) (string, bool) {
	addr = strings.TrimSpace(addr)
	if strings.ContainsAny(addr, "@/?#,;= \t\r\n") {
		return "", false
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		host = strings.Trim(addr, "[]")
		return net.JoinHostPort(host, defaultPort), isHost(host)
	}
	port = cmp.Or(port, defaultPort)
	number, err := strconv.ParseUint(port, 10, 16)
	return net.JoinHostPort(host, port), err == nil && number > 0
}

func isHost(text string) bool {
	if strings.Contains(text, ":") {
		_, err := netip.ParseAddr(text)
		return err == nil
	}
	// Digits alone are a port whose host was forgotten.
	return strings.Trim(text, "0123456789") != ""
}

// Split returns the items of a comma-separated list, without surrounding space or empty items.
func Split(list string) []string {
	var items []string
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
