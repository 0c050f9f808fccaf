package kasket

import (
	"fmt"
	"time"

	"gorm.io/gorm/clause"
)

const (
	defaultTTL = time.Hour
	// maxTTL keeps sums of durations from overflowing.
	maxTTL = 10 * 365 * 24 * time.Hour
)

func boundedTTL(ttl time.Duration) time.Duration { return min(max(ttl, time.Millisecond), maxTTL) }

// ExpiresIn sets the TTL of one query with its preloads, or of one [Fetch]:
//
//	db.Clauses(kasket.ExpiresIn(time.Minute)).First(&user, id)
//
// Like every TTL it is shortened by up to a tenth, at random. The query fails if ttl is not positive.
func ExpiresIn(ttl time.Duration) clause.Expression {
	return option(func(o *options) error {
		if ttl <= 0 {
			return fmt.Errorf("kasket: ExpiresIn(%v): the duration must be positive", ttl)
		}
		o.ttl = boundedTTL(ttl)
		return nil
	})
}

// ExpiresIn sets the TTL of the table's entries, in place of Config.TTL.
func (d *Declaration) ExpiresIn(ttl time.Duration) *Declaration {
	d.ttl = boundedTTL(ttl)
	return d.require(ttl > 0, "ExpiresIn(%v): the duration must be positive", ttl)
}
