package catalog

import (
	"maps"
	"slices"
	"sync/atomic"
)

// maxWatchedUnused is how many tables are watched without having been used, where a survey is slow.
const maxWatchedUnused = 300

// watch says whether Reload keeps a table's description current. It does so for
// every table, except in a large catalog on a server whose survey is slow:
//
//	fresh --use--> watched
//	fresh --Reload--> idle --use--> wanted --LoadSchema--> watched, or outdated if it has changed
//	wanted, outdated --Reload--> watched
//
// A table stays watched for good, since a caller may keep what Resolve has returned.
type watch struct{ state atomic.Int32 }

const (
	fresh int32 = iota
	watched
	idle
	wanted
	outdated
)

// use returns the table, and whether its description is as recent as the last Reload.
func (e *entry) use() (t *Table, trusted bool) {
	state := &e.watch.state
	if state.Load() == watched {
		return e.table, true
	}
	state.CompareAndSwap(fresh, watched)
	state.CompareAndSwap(idle, wanted)
	switch state.Load() {
	case watched:
		return e.table, true
	case outdated:
		return e.table.unsettled(), true
	}
	return e.table, false
}

// confirm compares a wanted table with what the server has now, which is nil if it is gone.
func (e *entry) confirm(now *entry) {
	if now != nil && now.stamp == e.stamp {
		e.watch.state.CompareAndSwap(wanted, watched)
	} else {
		e.watch.state.CompareAndSwap(wanted, outdated)
	}
}

func (s schema) wanted() (tables []string) {
	for name, e := range s {
		if e.watch.state.Load() == wanted {
			tables = append(tables, name)
		}
	}
	return tables
}

// watchNew watches the tables that have just been described, whether or not they get used.
func (s schema) watchNew() {
	for _, e := range s {
		e.watch.state.CompareAndSwap(fresh, watched)
	}
}

// scope returns the tables that a survey must look at, or nil for all: those in use, and
// those whose changes cascade to them, since a new key there would bring in another writer.
func (s schema) scope() []string {
	var used []string
	for name, e := range s {
		e.watch.state.CompareAndSwap(fresh, idle)
		if e.watch.state.Load() != idle || e.locked {
			used = append(used, name)
		}
	}
	if len(used) == len(s) {
		return nil
	}
	scope := closure(used, func(name string) (parents []string) {
		for _, r := range s[name].described.references {
			if s[r.parent.Table] != nil {
				parents = append(parents, r.parent.Table)
			}
		}
		return parents
	})
	return slices.AppendSeq([]string{}, maps.Keys(scope))
}

// settle notes that a survey has found the tables of a scope to be as s has them.
func (s schema) settle(scope []string) {
	if scope == nil {
		for _, e := range s {
			e.watch.settle()
		}
	}
	for _, name := range scope {
		if e := s[name]; e != nil {
			e.watch.settle()
		}
	}
}

func (w *watch) settle() {
	w.state.CompareAndSwap(wanted, watched)
	w.state.CompareAndSwap(outdated, watched)
}
