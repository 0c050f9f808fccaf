package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/redis/rueidis"
)

const slotCount = 16384

// deployment is a way to run Redis.
type deployment uint8

const (
	single deployment = iota
	sentinel
	cluster
)

// layout says where the masters are. Outside a Cluster one has every slot.
type layout struct {
	deployment deployment
	// ranges are in order of slot.
	ranges []slotRange
}

type slotRange struct {
	first, last int64
	addr        string
}

func oneMaster(d deployment, addr string) layout {
	return layout{d, []slotRange{{0, slotCount - 1, addr}}}
}

// locator finds the layout. It keeps asking the same server until that fails or
// is dropped. A wrong layout is never unsafe: masters identify themselves, and
// refuse slots that are not theirs.
type locator struct {
	option rueidis.ClientOption
	// candidates are the configured addresses, then the Cluster's other nodes.
	candidates []string
	next       int

	conn *conn
	addr string
}

func newLocator(option rueidis.ClientOption) *locator {
	if option.Sentinel.MasterSet != "" {
		option = forSentinels(option)
	}
	return &locator{option: option, candidates: option.InitAddress}
}

func (l *locator) locate(ctx context.Context) (found layout, err error) {
	if l.option.ForceSingleClient && l.option.Sentinel.MasterSet == "" {
		return oneMaster(single, l.candidates[0]), nil
	}
	for range l.candidates {
		found, err = l.ask(ctx)
		if err == nil {
			return found, nil
		}
		l.drop()
	}
	return layout{}, fmt.Errorf("%s: %w", l.addr, explain(err))
}

// drop makes the next candidate the one to ask.
func (l *locator) drop() {
	if l.conn != nil {
		l.conn.close()
		l.conn = nil
	}
}

func (l *locator) ask(ctx context.Context) (found layout, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout(&l.option))
	defer cancel()
	if l.conn == nil {
		l.addr = l.candidates[l.next%len(l.candidates)]
		l.next++
		l.conn, err = dial(ctx, &l.option, l.addr, pipelined)
		if err != nil {
			return layout{}, err
		}
	}
	if l.option.Sentinel.MasterSet != "" {
		return l.askSentinel(ctx)
	}
	text, err := l.conn.ask(ctx, "INFO", "cluster").ToString()
	switch {
	case err != nil:
		return layout{}, err
	case info(text).field("cluster_enabled") == "1":
		return l.askCluster(ctx)
	case len(l.candidates) > 1:
		return layout{}, unsuitable("several addresses need a Cluster or master_set; give one address otherwise")
	}
	return oneMaster(single, l.addr), nil
}

func (l *locator) askSentinel(ctx context.Context) (layout, error) {
	name := l.option.Sentinel.MasterSet
	hostPort, err := l.conn.ask(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name).AsStrSlice()
	if err != nil && !rueidis.IsRedisNil(err) {
		return layout{}, err
	}
	if len(hostPort) != 2 {
		return layout{}, unsuitable(fmt.Sprintf("the sentinel knows no master set %q; correct master_set", name))
	}
	return oneMaster(sentinel, net.JoinHostPort(hostPort[0], hostPort[1])), nil
}

func (l *locator) askCluster(ctx context.Context) (layout, error) {
	rows, err := l.conn.ask(ctx, "CLUSTER", "SLOTS").ToArray()
	if err != nil {
		return layout{}, err
	}
	found := layout{deployment: cluster}
	candidates := slices.Clone(l.option.InitAddress)
	for _, row := range rows {
		r, addrs, err := l.parseRange(row)
		if err != nil {
			return layout{}, fmt.Errorf("reading CLUSTER SLOTS: %w", err)
		}
		found.ranges = append(found.ranges, r)
		for _, addr := range addrs {
			if !slices.Contains(candidates, addr) {
				candidates = append(candidates, addr)
			}
		}
	}
	if len(found.ranges) == 0 {
		return layout{}, errors.New("the Cluster has no slots assigned")
	}
	slices.SortFunc(found.ranges, func(a, b slotRange) int { return cmp.Compare(a.first, b.first) })
	l.candidates = candidates
	return found, nil
}

// parseRange reads [first, last, master, replicas...], and returns the addresses
// of all those nodes too.
func (l *locator) parseRange(row rueidis.RedisMessage) (r slotRange, addrs []string, err error) {
	fields, err := row.ToArray()
	if err != nil || len(fields) < 3 {
		return r, nil, errors.New("malformed range")
	}
	for _, field := range fields[2:] {
		addr, err := l.parseAddr(field)
		if err != nil {
			return r, nil, err
		}
		addrs = append(addrs, addr)
	}
	first, firstErr := fields[0].AsInt64()
	last, lastErr := fields[1].AsInt64()
	return slotRange{first, last, addrs[0]}, addrs, cmp.Or(firstErr, lastErr)
}

// parseAddr reads [host, port, ...]. No host means that of the node asked.
func (l *locator) parseAddr(node rueidis.RedisMessage) (string, error) {
	fields, err := node.ToArray()
	if err != nil || len(fields) < 2 {
		return "", errors.New("malformed node")
	}
	host, err := fields[0].ToString()
	if err != nil || host == "" {
		host, _, err = net.SplitHostPort(l.addr)
		if err != nil {
			return "", err
		}
	}
	port, err := fields[1].AsInt64()
	return net.JoinHostPort(host, strconv.FormatInt(port, 10)), err
}
