package fetch

import (
	"slices"
	"sync"

	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/read"
	"github.com/kasket-go/kasket/internal/reason"
)

// maxTokens bounds what a hit must check.
const maxTokens = 4 * read.MaxValues

// Recorder gathers what a value depends on while it is computed. It is safe for
// concurrent use. A nil Recorder stands for no computation, and does nothing.
type Recorder struct {
	// parent is the recorder of the enclosing computation, if any.
	parent  *Recorder
	key     string
	fetcher *Fetcher

	mu           sync.Mutex
	dependencies guard.Dependencies
	tokens       map[guard.Token]bool
	// expiry is zero until something limits the value's life.
	expiry  guard.Expiry
	spoiled *reason.Reason
}

// Record makes the value depend on a read of the database that has this Fetcher.
func (r *Recorder) Record(f *Fetcher, out *read.Outcome) {
	switch {
	case out.Reason != nil:
		r.Spoil(out.Reason)
	case out.State == read.Failed:
		r.Spoil(reason.Unavailable)
	case out.Dependency == nil:
		r.Spoil(reason.Raced)
	default:
		r.depend(f, out.Expiry, *out.Dependency)
	}
}

// Spoil keeps the value, and every enclosing one, from being stored.
func (r *Recorder) Spoil(why *reason.Reason) {
	for ; r != nil; r = r.parent {
		r.mu.Lock()
		if r.spoiled == nil {
			r.spoiled = why
		}
		r.mu.Unlock()
	}
}

// depend makes the value last no longer than the dependencies, nor beyond expiry.
func (r *Recorder) depend(f *Fetcher, expiry guard.Expiry, dependencies ...guard.Dependency) {
	if r == nil {
		return
	}
	if f != r.fetcher {
		r.Spoil(reason.OtherDatabase)
		return
	}
	r.mu.Lock()
	if r.expiry == 0 || expiry < r.expiry {
		r.expiry = expiry
	}
	for _, d := range dependencies {
		r.add(d)
	}
	tooMany := len(r.tokens) > maxTokens
	r.mu.Unlock()
	if tooMany {
		r.Spoil(reason.LongList)
	}
}

func (r *Recorder) add(d guard.Dependency) {
	at := slices.IndexFunc(r.dependencies, func(known guard.Dependency) bool {
		return known.Table == d.Table && known.Epoch == d.Epoch && known.Local == d.Local
	})
	if at < 0 {
		at = len(r.dependencies)
		r.dependencies = append(r.dependencies, guard.Dependency{Table: d.Table, Epoch: d.Epoch, Local: d.Local})
	}
	if r.tokens == nil {
		r.tokens = map[guard.Token]bool{}
	}
	for _, token := range d.Tokens {
		if !r.tokens[token] && len(r.tokens) <= maxTokens {
			r.tokens[token] = true
			r.dependencies[at].Tokens = append(r.dependencies[at].Tokens, token)
		}
	}
}

// entry returns what has been gathered, and why the value cannot be stored, if it cannot.
func (r *Recorder) entry() (guard.Entry, *reason.Reason) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return guard.Entry{Dependencies: slices.Clone(r.dependencies), Expiry: r.expiry}, r.spoiled
}

// encloses reports whether a computation of key is under way in r or around it.
func (r *Recorder) encloses(key string) bool {
	return r != nil && (r.key == key || r.parent.encloses(key))
}
