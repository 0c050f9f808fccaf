package kasket

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"

	"gorm.io/gorm/clause"

	"github.com/kasket-go/kasket/internal/gormx/serve"
)

const (
	// defaultTTL is short, since it is how long a write that bypasses the plugin can go unseen.
	defaultTTL = time.Minute
	// followedTTL is only a backstop, for changes that the database does not log.
	followedTTL = time.Hour
	// maxTTL keeps sums of durations from overflowing.
	maxTTL = 10 * 365 * 24 * time.Hour
	// tokenMargin lets a token outlive the entries that depend on it.
	tokenMargin = time.Minute
)

func boundedTTL(ttl time.Duration) time.Duration { return min(max(ttl, time.Millisecond), maxTTL) }

// ExpiresIn sets the TTL of one query with its preloads, or of one [Fetch]:
//
//	db.Clauses(kasket.ExpiresIn(time.Minute)).First(&user, id)
//
// Like every TTL it is shortened by up to a tenth, at random. The query fails if ttl is not positive.
func ExpiresIn(ttl time.Duration) clause.Expression {
	return option(func(o *serve.Options) error {
		if ttl <= 0 {
			return fmt.Errorf("kasket: ExpiresIn(%v): the duration must be positive", ttl)
		}
		o.TTL = boundedTTL(ttl)
		return nil
	})
}

// ExpiresIn sets the TTL of the table's entries, in place of Config.TTL.
func (d *Declaration) ExpiresIn(ttl time.Duration) *Declaration {
	d.spec.TTL = boundedTTL(ttl)
	return d.require(ttl > 0, "ExpiresIn(%v): the duration must be positive", ttl)
}

// ttlWhileFollowed returns zero if Config.TTL holds for those tables too.
func (cfg *Config) ttlWhileFollowed() time.Duration {
	if cfg.TTL != 0 {
		return 0
	}
	return followedTTL
}

// lifetimes decides how long keys live. A TTL that was not given is zero.
type lifetimes struct{ configured time.Duration }

// Entry prefers the query's TTL to the declaration's, and that to Config.TTL.
func (l lifetimes) Entry(asked, declared time.Duration) time.Duration {
	return cmp.Or(asked, declared, boundedTTL(cmp.Or(l.configured, defaultTTL)))
}

// Jitter shortens a TTL by up to a tenth, so that entries filled together do not expire together.
func (lifetimes) Jitter(ttl time.Duration) time.Duration { return ttl - rand.N(ttl/10+1) }

// Token covers the table's usual entries too, since they share it with a query that asks for less.
func (l lifetimes) Token(asked, declared time.Duration) time.Duration {
	return max(asked, l.Entry(0, declared)) + tokenMargin
}

// reloadInterval returns how long after a load a whole table is due, allowing for jitter.
func reloadInterval(ttl, lead time.Duration) time.Duration {
	shortestLife := ttl - ttl/10
	if lead >= shortestLife {
		return ttl / 2 // the lead was meant for a longer TTL
	}
	return max(shortestLife-cmp.Or(lead, ttl/10), ttl/10)
}
