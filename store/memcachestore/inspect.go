package memcachestore

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/kasket-go/kasket/store"
	"github.com/kasket-go/kasket/store/internal/fanout"
)

// Nodes implements [store.Inspector]. It also asks nodes that are being skipped.
func (s *Store) Nodes(ctx context.Context) []store.Node {
	nodes := make([]store.Node, len(s.nodes))
	_ = fanout.Each(s.nodes, func(n *node) error {
		info := &nodes[n.index]
		info.Address = n.addr
		info.Err = n.try(ctx, func(c *conn) error { return c.stats(info) })
		return nil
	})
	return nodes
}

func (c *conn) stats(info *store.Node) error {
	if _, err := io.WriteString(c.socket, "stats\r\n"); err != nil {
		return err
	}
	lines := bufio.NewScanner(c.replies)
	for lines.Scan() {
		if lines.Text() == "END" {
			return nil
		}
		stat, ok := strings.CutPrefix(lines.Text(), "STAT ")
		if !ok {
			return errors.New("the server refused the stats command")
		}
		name, value, _ := strings.Cut(stat, " ")
		number, _ := strconv.ParseInt(value, 10, 64) // zero if it is not one
		switch name {
		case "version":
			info.Version = value
		case "bytes":
			info.Bytes = number
		case "limit_maxbytes":
			info.MaxBytes = number
		case "evictions":
			info.Evictions = number
		case "reclaimed", "crawler_reclaimed", "get_expired":
			// The three ways in which memcached comes upon an expired key.
			info.Expirations += number
		}
	}
	return cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
}
