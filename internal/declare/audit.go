package declare

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/reason"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/internal/tasks"
)

// Resolver returns the table that a name means, or else why there is none.
type Resolver func(name sqltext.Name) (*catalog.Table, *reason.Reason)

// Find returns the declaration's own table, in whatever letter case a person typed its name.
func (d *Declared) Find(resolve Resolver) (*catalog.Table, *reason.Reason) {
	t, why := resolve(d.Name)
	if why == reason.NoTable {
		return resolve(sqltext.ParseName(strings.ToLower(d.Name.String())))
	}
	return t, why
}

const (
	// migrationTime is how long after db.Use a declared table or column may be missing without a word.
	migrationTime = 5 * time.Second
	// A database that does not answer is asked this often, and this many times.
	auditInterval, auditAttempts = time.Second, 10
)

// Watch logs the listed tables and columns that cannot be cached, and those that
// do not exist once migrations have had their time. known must do no I/O. current
// may, and is used only if something is missing.
func (s *Set) Watch(group *tasks.Group, known Resolver, current func(context.Context, *Declared) Resolver) {
	s.bindListed(known)
	group.After(migrationTime, func(ctx context.Context) {
		complete := s.bindListed(known)
		s.audited.Store(true)
		for attempt := 0; !complete && attempt < auditAttempts && ctx.Err() == nil; attempt++ {
			complete = s.audit(func(d *Declared) Resolver { return current(ctx, d) })
			tasks.Sleep(ctx, auditInterval)
		}
	})
}

// bindListed binds the listed tables, which logs the unsuitable ones. It reports whether nothing is missing.
func (s *Set) bindListed(resolve Resolver) (complete bool) {
	complete = true
	for _, d := range s.listed {
		t, why := d.Find(resolve)
		if why == nil {
			s.Bind(t, d.Schema)
		}
		complete = complete && why == nil && len(s.missingColumns(d, t)) == 0
	}
	for _, d := range s.excepted {
		_, why := d.Find(resolve)
		complete = complete && (why == nil || d.Schema != nil)
	}
	return complete
}

// audit logs what is missing. It returns false if it must be tried again.
func (s *Set) audit(resolverOf func(*Declared) Resolver) (done bool) {
	done = s.auditExceptions(resolverOf)
	for _, d := range s.listed {
		t, why := d.Find(resolverOf(d))
		switch {
		case why == nil:
			s.Bind(t, d.Schema)
			s.warnOfMissingColumns(d, t)
		case !why.Lasts():
			done = false
		case why != reason.NoTable:
			s.log.Warn("unsuitable "+d.Name.Table, fmt.Sprintf("%s is not cached: %s", &d.Spec, why))
		case !d.met.Load(): // or it is in use under another name, such as a tenant's
			s.log.Warn("missing "+d.Name.String(), fmt.Sprintf(
				"%s: there is still no table %q; correct the name, or run its migration", &d.Spec, d.Name))
		}
	}
	return done
}

// auditExceptions logs the names that except nothing, since the table that was meant is then cached.
func (s *Set) auditExceptions(resolverOf func(*Declared) Resolver) (done bool) {
	done = true
	for _, d := range s.excepted {
		if d.Schema != nil {
			continue
		}
		switch _, why := d.Find(resolverOf(d)); {
		case why == reason.NoTable:
			s.log.Warn("missing exception "+d.Name.String(), fmt.Sprintf(
				"AllTables().Except: there is no table %q; correct the name, or pass its model", d.Name))
		case why != nil && !why.Lasts():
			done = false
		}
	}
	return done
}

func (s *Set) missingColumns(d *Declared, t *catalog.Table) []string {
	if t.Uncacheable != "" {
		return nil
	}
	names := append(slices.Concat(d.Spec.Indexes...), d.Spec.Columns...)
	return slices.DeleteFunc(names, func(name string) bool { return s.column(t, name) != nil })
}

func (s *Set) warnOfMissingColumns(d *Declared, t *catalog.Table) {
	for _, name := range s.missingColumns(d, t) {
		message := fmt.Sprintf("%s: %v", &d.Spec, unknownColumn(name, catalog.Names(t.Columns)))
		s.log.Warn("missing "+d.Name.String()+" "+name, message)
	}
}
