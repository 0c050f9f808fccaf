// Package computed caches a value under the tokens and epochs of every query
// that went into it, so it expires exactly when one of those entries would.
package computed

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kasket-go/kasket/internal/control"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/query"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/source"
)

// RowName is the row in the control table that stands for all computed values,
// so that Flush and Pause reach those that ran no query. No cached table has it.
const RowName = control.TableName

// Name is what people see in place of RowName.
const Name = "(computed)"

// DisplayName returns what people see in place of a row's name.
func DisplayName(rowName string) string {
	if rowName == RowName {
		return Name
	}
	return strings.ToValidUTF8(rowName, "?")
}

// maxTokens bounds what a hit must check.
const maxTokens = 4 * query.MaxValues

// Recorder gathers what a value depends on. It is safe for concurrent use.
type Recorder struct {
	// Parent is the recorder of the enclosing computation, if any.
	Parent *Recorder
	Key    string
	Source *source.Source

	mu      sync.Mutex
	entry   Entry
	tokens  map[guard.Token]bool
	spoiled string
}

// Depend makes the value last no longer than the dependencies, nor beyond expires.
func (r *Recorder) Depend(expires time.Time, dependencies ...query.Dependency) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entry.Expires.IsZero() || expires.Before(r.entry.Expires) {
		r.entry.Expires = expires
	}
	if r.tokens == nil {
		r.tokens = map[guard.Token]bool{}
	}
	for _, d := range dependencies {
		at := slices.IndexFunc(r.entry.Dependencies, func(known query.Dependency) bool { return known.Table == d.Table && known.Epoch == d.Epoch })
		if at < 0 {
			at, r.entry.Dependencies = len(r.entry.Dependencies), append(r.entry.Dependencies, query.Dependency{Table: d.Table, Epoch: d.Epoch, Local: d.Local})
		}
		for _, token := range d.Tokens {
			if known := &r.entry.Dependencies[at]; len(r.tokens) >= maxTokens {
				r.spoiled = reason.LongList
			} else if !r.tokens[token] {
				r.tokens[token], known.Tokens = true, append(known.Tokens, token)
			}
		}
	}
}

// Spoil keeps the value, and every enclosing one, from being stored.
func (r *Recorder) Spoil(why string) {
	for ; r != nil; r = r.Parent {
		r.mu.Lock()
		if r.spoiled == "" {
			r.spoiled = why
		}
		r.mu.Unlock()
	}
}

// Entry returns what has been gathered, or why the value cannot be stored.
func (r *Recorder) Entry() (Entry, string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.entry, r.spoiled
}

// Encloses reports whether a computation of key is under way in r or around it.
func (r *Recorder) Encloses(key string) bool {
	return r != nil && (r.Key == key || r.Parent.Encloses(key))
}
