package memcachestore

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOrdinarySpellingsOfAddresses(t *testing.T) {
	for list, want := range map[string]string{
		"a:1":                     "a:1",
		" a:1\r\n":                "a:1",
		"a":                       "a:11211",
		":1":                      ":1",
		"10.0.0.1":                "10.0.0.1:11211",
		"::1":                     "[::1]:11211",
		"[::1]":                   "[::1]:11211",
		"[::1]:1":                 "[::1]:1",
		"b:2,a:1":                 "a:1 b:2",
		"a, a:11211,\n":           "a:11211",
		"memcached://a:1,b":       "a:1 b:11211",
		"Memcache://a/,TCP://b:2": "a:11211 b:2",
		"/run/m.sock\n":           "/run/m.sock",
		"unix:///run/m.sock,a:1":  "/run/m.sock a:1",
	} {
		addrs, err := parseAddresses([]string{list})
		require.NoError(t, err, list)
		assert.Equal(t, want, strings.Join(addrs, " "), list)
	}
}

func TestBadAddressIsRefusedWithoutItsPassword(t *testing.T) {
	for _, addr := range []string{
		"", " ,\n", "a:0", "a:x", "a:65536", "a:1:2", "11211", "a:1 b:2", "run/m.sock", "memcached://",
		"redis://a:1", "secret@a:1", "memcached://u:secret@a:1",
	} {
		_, err := parseAddresses([]string{"good:1", addr})
		require.ErrorContains(t, err, "address 2", addr)
		assert.NotContains(t, err.Error(), "secret")
	}
}
