package kasket

import (
	"context"
	"fmt"
	"time"

	"github.com/kasket-go/kasket/internal/clock"
	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/lead"
)

// FollowerStatus is the state of the process that reads the database's log of changes. See Config.Follow.
type FollowerStatus struct {
	// Leader is the host and the process ID of the one that leads, or that last did.
	Leader string
	// Leading is set if that is this Cache.
	Leading bool
	// Lag is the age of the last moment up to which all changes are known to have expired.
	// That is noted five times a second, so it is 0.2 to 0.4 s when all is well.
	// It is zero while a leader is starting.
	Lag time.Duration
	// Behind is set while nothing is cached for want of a follower that keeps up.
	Behind bool
	// Err is why this process has failed to lead, until a follower has caught up again.
	Err error
}

// openFollower checks that this process could lead.
func (c *Cache) openFollower(ctx context.Context) error {
	if c.config.Follow == nil {
		return nil
	}
	main := c.databases.Main()
	c.follower = &lead.Follower{Source: c.config.Follow, Database: main, Monitor: c.monitor}
	for _, d := range c.reads.config.Declarations.Listed() {
		c.follower.Declared = append(c.follower.Declared, d.Name)
	}
	if err := c.follower.Check(ctx); err != nil {
		return fmt.Errorf("Config.Follow: %w", err)
	}
	main.NeedsFollower.Store(true)
	return nil
}

// followerStatus returns nil if no follower is configured here, and none has run elsewhere.
func (c *Cache) followerStatus(following *control.Following) *FollowerStatus {
	if c.follower == nil && !following.IsOn() {
		return nil
	}
	status := &FollowerStatus{Leader: following.Beat.Leader, Behind: !following.KeepsUp(clock.Now())}
	if lag, known := following.Lag(); known {
		status.Lag = lag
	}
	if c.follower != nil {
		status.Leading = c.follower.Leads(following.Beat)
		status.Err = c.follower.Err()
	}
	return status
}
