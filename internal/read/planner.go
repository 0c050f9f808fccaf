package read

import (
	"context"
	"weak"

	"github.com/maypok86/otter/v2"
	"github.com/zeebo/xxh3"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/declare"
	"github.com/kasket-go/kasket/internal/guard"
	"github.com/kasket-go/kasket/internal/monitor"
	"github.com/kasket-go/kasket/internal/reason"
)

const tablesRemembered = 10_000

// planner remembers plans, so that each step is done again only when its own
// input has changed. A new catalog costs a statement the resolving of its name;
// the table is bound, and the plan compiled, only if the table is new too.
//
// Most statements meet one catalog at a time, and remember that one themselves.
// The caches are for those that meet many, as with a search path for each tenant.
type planner struct {
	tables  *otter.Cache[tableKey, *table]
	plans   *otter.Cache[planKey, *plan]
	choices *otter.Cache[choiceKey, *choice]
}

// table is a declared table as one session reads it.
type table struct {
	declared *declare.Table
	rowName  string
	space    guard.Space
	// hotScope sets its hot entries apart from those of other tables, and of other pools,
	// whose watches are on a log that this one's lease says nothing of.
	hotScope uint64
	client   *guard.Client
	// watched is the client's store, if its keys can be watched.
	watched watchable
	tally   *monitor.Tally
	isLocal bool
	// salt is the result of [Keys].
	salt    string
	session catalog.Session
	members memberColumns
	key     declare.Index
}

// choice is a statement's plan under one catalog. It does not keep an outdated catalog in memory.
type choice struct {
	catalog weak.Pointer[catalog.Catalog]
	// declarations is their version, which grows when a model is first met.
	declarations int64
	plan         *plan
}

type tableKey struct {
	declared *declare.Table
	session  catalog.Session
}

type planKey struct {
	statement *Statement
	table     *table
}

type choiceKey struct {
	statement    *Statement
	catalog      weak.Pointer[catalog.Catalog]
	declarations int64
}

func newPlanner() planner {
	return planner{
		tables: otter.Must(&otter.Options[tableKey, *table]{MaximumSize: tablesRemembered, Executor: inline}),
		plans: otter.Must(&otter.Options[planKey, *plan]{
			MaximumWeight: textBytes,
			Weigher:       func(key planKey, _ *plan) uint32 { return weightOf(key.statement.Text.SQL) },
			Executor:      inline,
		}),
		choices: otter.Must(&otter.Options[choiceKey, *choice]{
			MaximumWeight: textBytes,
			Weigher:       func(key choiceKey, _ *choice) uint32 { return weightOf(key.statement.Text.SQL) },
			Executor:      inline,
		}),
	}
}

// planOf returns how a statement is served under a catalog.
func (r *Reader) planOf(ctx context.Context, s *Statement, cat *catalog.Catalog) *plan {
	last, declarations := s.last.Load(), r.config.Declarations.Version()
	if last != nil && last.declarations == declarations && last.catalog.Value() == cat {
		return last.plan
	}
	key := choiceKey{s, weak.Make(cat), declarations}
	chosen, known := r.planner.choices.GetIfPresent(key)
	if !known {
		chosen = &choice{catalog: key.catalog, declarations: declarations, plan: r.choose(ctx, s, cat, last)}
		if why := chosen.plan.bypass; why != nil && !why.Lasts() {
			return chosen.plan
		}
		if last != nil {
			r.planner.choices.Set(key, chosen)
		}
	}
	s.last.Store(chosen)
	return chosen.plan
}

func (r *Reader) choose(ctx context.Context, s *Statement, cat *catalog.Catalog, last *choice) *plan {
	found, why := r.database.Resolve(ctx, cat, s.Text.Parsed.Select.Table)
	if why != nil {
		return &plan{bypass: why}
	}
	declared := r.config.Declarations.Bind(found, s.model)
	if declared == nil {
		return &plan{bypass: reason.Undeclared}
	}
	t := r.tableOf(declared, &cat.Session)
	if cat.Redefines(s.Text.Parsed) {
		return &plan{table: t, bypass: reason.Volatile}
	}
	r.noteRead(t)
	if last == nil {
		return compile(cat.Dialect, t, s.Text)
	}
	// A bypass may be that catalog's doing, and is quick to find again.
	if last.plan.bypass == nil {
		r.planner.plans.Set(planKey{s, last.plan.table}, last.plan)
	}
	p, known := r.planner.plans.GetIfPresent(planKey{s, t})
	if !known {
		p = compile(cat.Dialect, t, s.Text)
	}
	return p
}

func (r *Reader) tableOf(declared *declare.Table, session *catalog.Session) *table {
	key := tableKey{declared, *session}
	if t, known := r.planner.tables.GetIfPresent(key); known {
		return t
	}
	rowName := r.database.RowName(declared.Catalog.Name)
	salt := r.keys.Table(session, declared)
	space, client := r.database.Space(rowName), r.config.ClientOf(&declared.Policy)
	watched, _ := client.Store.(watchable)
	t, _ := r.planner.tables.SetIfAbsent(key, &table{
		declared: declared,
		rowName:  rowName,
		space:    space,
		hotScope: xxh3.HashStringSeed(string(space), r.id),
		client:   client,
		watched:  watched,
		tally:    r.config.Monitor.Tally(rowName),
		isLocal:  r.config.isLocal(&declared.Policy),
		salt:     salt,
		session:  *session,
		key:      keyIndexOf(declared),
		members:  memberColumnsOf(declared, session.Dialect, salt),
	})
	return t
}
