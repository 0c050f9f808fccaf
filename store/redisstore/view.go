package redisstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/kasket-go/kasket/store"
)

var (
	// errOutdated says that nothing was sent, and that there is a newer view.
	errOutdated = errors.New("view is outdated")
	errSkipped  = errors.New("skipped after repeated timeouts")
)

// view is an unchanging picture of the masters. A batch uses the links of one
// view and returns its id, which is made of those links' identities.
type view struct {
	layout
	// id is empty until every master has been tried.
	id string
	// err is set when there is no layout.
	err     error
	masters []master
	// owners has the index in masters for each range.
	owners []int

	// outdated is closed when the next view is published.
	outdated chan struct{}
	relocate func()
}

// master is a node, and its state when the view was built.
type master struct {
	*node
	state
}

// computeID leaves out addresses, which differ between processes, and what a
// lost master once was, which a process that starts now cannot know.
func (v *view) computeID(database int) string {
	text := fmt.Appendf(nil, "%d", database)
	for i, r := range v.ranges {
		identity := "down"
		if m := v.masters[v.owners[i]]; m.link != nil {
			identity = m.link.shared.identity
		} else if m.err == nil {
			return ""
		}
		text = fmt.Appendf(text, " %d-%d=%s", r.first, r.last, identity)
	}
	sum := sha256.Sum256(text)
	return fmt.Sprintf("redis:%x", sum[:16])
}

func (v *view) do(ctx context.Context, ops []store.Op) error {
	if v.deployment == cluster {
		return v.doCluster(ctx, ops)
	}
	if err := v.awaitLink(ctx, &v.masters[0]); err != nil {
		return err
	}
	return v.run(ctx, &v.masters[0], ops)
}

// down returns why m is not worth trying, or nil.
func (m *master) down() error {
	if m.err == nil && m.deployment == cluster && m.health.Skipped() {
		return errSkipped
	}
	return m.err
}

// awaitLink waits for the next view if m is reconnecting.
func (v *view) awaitLink(ctx context.Context, m *master) error {
	if m.down() != nil || !m.link.broken() {
		return nil
	}
	select {
	case <-v.outdated:
		return errOutdated
	case <-ctx.Done():
		return v.failed(m, ctx.Err())
	}
}

// run sends ops to m in one round trip.
func (v *view) run(ctx context.Context, m *master, ops []store.Op) error {
	if err := m.down(); err != nil {
		return m.lost(err)
	}
	b := batch{ops: ops, cluster: m.deployment == cluster}
	cmds, err := b.commands(m.link.shared.client.B())
	if err != nil {
		return err
	}
	replies, err := m.link.send(ctx, cmds)
	if err != nil {
		return v.failed(m, err)
	}
	m.health.Answered()
	return b.read(replies)
}

// failed has the background loops look into an error, and describes it.
func (v *view) failed(m *master, err error) error {
	if errors.Is(err, context.Canceled) || refused(err) && !misdirected(err) {
		return fmt.Errorf("%s: %w", m.addr, err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		m.health.Failed()
	}
	m.pacer.hurry()
	v.relocate()
	return m.lost(err)
}

func (m *master) lost(err error) error {
	if m.deployment == cluster {
		return fmt.Errorf("%s: %w: %w", m.addr, store.ErrNodeDown, err)
	}
	return fmt.Errorf("%s: %w", m.addr, err)
}
