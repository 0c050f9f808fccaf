package pgfollow

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kasket-go/kasket/follow"
)

const (
	// retryInterval spaces out changes to the publication that have failed.
	retryInterval = 5 * time.Second
	// maxSurveyAge bounds how long a survey is reused that was slow, as with thousands of tables.
	maxSurveyAge = time.Second
)

// publication keeps the wanted tables published, as far as that is harmless and allowed.
type publication struct {
	db      *sql.DB
	control follow.Table
	name    string
	// holders maps the OID of a table that stores rows to the wanted tables that show them: itself and its parents.
	holders atomic.Pointer[map[uint32][]follow.Table]

	// The rest is what the last update has found, and it holds until due.
	wanted   []follow.Table
	coverage map[follow.Table]follow.Coverage
	due      time.Time
	// entries holds the publication's entries that the stream can rely on. It is nil before the first update.
	entries  map[uint32]bool
	failures map[follow.Table]failure
}

// failure is a change to the publication that the server has refused.
type failure struct {
	message string
	at      time.Time
}

func newPublication(db *sql.DB, control follow.Table) *publication {
	const longestName = 63
	name := "kasket_" + control.Schema
	name = strings.ToValidUTF8(name[:min(len(name), longestName)], "")
	return &publication{db: db, control: control, name: name, failures: map[follow.Table]failure{}}
}

func (p *publication) quoted() string { return pgx.Identifier{p.name}.Sanitize() }

func (p *publication) createSQL() string {
	return "CREATE PUBLICATION " + p.quoted() + " FOR TABLE " + quote(p.control)
}

// alterSQL leaves a table's heirs alone, since one of them may have no key.
func (p *publication) alterSQL(verb string, table follow.Table) string {
	return "ALTER PUBLICATION " + p.quoted() + " " + verb + " TABLE ONLY " + quote(table)
}

func (p *publication) exists(ctx context.Context) (exists bool, err error) {
	const query = "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)"
	err = p.db.QueryRowContext(ctx, query, p.name).Scan(&exists)
	return exists, err
}

// ensure has the publication exist, with the control table in it.
func (p *publication) ensure(ctx context.Context) error {
	_, fix, err := p.diagnose(ctx)
	if err != nil || fix == "" {
		return err
	}
	_, refusal := p.db.ExecContext(ctx, fix)
	// Another process may have been quicker.
	problem, fix, err := p.diagnose(ctx)
	if err != nil || fix == "" {
		return err
	}
	if refusal != nil {
		problem += fmt.Sprintf(", and the user cannot change that (%v)", refusal)
	}
	return needs(problem, fix+";")
}

// diagnose returns what is wrong with the publication, if anything.
func (p *publication) diagnose(ctx context.Context) (problem, fix string, err error) {
	var ofAllTables, isPlain, hasControl bool
	err = p.db.QueryRowContext(ctx, `
		SELECT puballtables, `+isPlainSQL+`,
			EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = to_regclass($2))
		FROM pg_publication p WHERE pubname = $1`, p.name, quote(p.control)).Scan(&ofAllTables, &isPlain, &hasControl)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return "there is no publication", p.createSQL(), nil
	case err != nil:
		return "", "", err
	case ofAllTables || !isPlain:
		return "", "", needs("the publication must list its tables, and have the default options",
			"DROP PUBLICATION "+p.quoted()+";\n"+p.createSQL()+";")
	case !hasControl:
		return "the publication lacks " + p.control.Name, p.alterSQL("ADD", p.control), nil
	}
	return "", "", nil
}

func (p *publication) cover(ctx context.Context, tables []follow.Table) (map[follow.Table]follow.Coverage, error) {
	if time.Now().Before(p.due) && slices.Equal(tables, p.wanted) {
		return p.coverage, nil
	}
	err := p.update(ctx, tables)
	return p.coverage, err
}

var (
	errUnpublished = errors.New("the publication has been dropped or changed")
	// Before its minor releases of May 2025, a running stream could lose a table that was added beside a writer.
	errAddedByHand = errors.New("a table has been added to the publication, which needs a new stream")
)

// update changes the publication where it must, and notes what it covers.
func (p *publication) update(ctx context.Context, tables []follow.Table) error {
	began := time.Now()
	parts, err := p.survey(ctx, tables)
	if err != nil {
		return err
	}
	const restFactor = 20
	p.due = began.Add(min(restFactor*time.Since(began), maxSurveyAge))
	isNew := func(t part) bool { return t.entry != 0 && !p.entries[t.entry] }
	if p.entries != nil && slices.ContainsFunc(parts, isNew) {
		return errAddedByHand
	}
	if p.mend(ctx, parts) {
		if parts, err = p.survey(ctx, tables); err != nil {
			return err
		}
	}
	p.note(parts)
	p.wanted = tables
	if control, exists := p.coverage[p.control]; !exists || control.WhyNot != "" {
		return errUnpublished
	}
	delete(p.coverage, p.control)
	return nil
}

// mend adds what is missing and drops what is harmful, and reports whether it has changed anything.
func (p *publication) mend(ctx context.Context, parts []part) (changed bool) {
	const budget = 100 * time.Millisecond // the rest can wait for the next beat
	began := time.Now()
	tried := map[follow.Table]bool{p.control: true}
	for _, t := range parts {
		resting := time.Since(p.failures[t.name].at) < retryInterval
		if !t.isMissing() && !t.isHarmed() || tried[t.name] || resting || time.Since(began) > budget {
			continue
		}
		tried[t.name] = true
		if err := p.change(ctx, t); err != nil {
			p.failures[t.name] = failure{message: err.Error(), at: time.Now()}
			continue
		}
		delete(p.failures, t.name)
		changed = true
	}
	return changed
}

func (p *publication) change(ctx context.Context, t part) error {
	statements := p.alterSQL("DROP", t.name)
	if t.isMissing() {
		statements = p.alterSQL("ADD", t.name)
		if p.entries != nil {
			// The stream would lack what an open transaction has written to the table so far.
			statements += "; LOCK TABLE ONLY " + quote(t.name) + " IN SHARE MODE"
		}
	}
	// The statements of one text are one transaction. Its locks must not hold the application up.
	_, err := p.db.ExecContext(ctx, "SELECT set_config('lock_timeout', '50ms', true); "+statements)
	return err
}

// note keeps the result of a survey.
func (p *publication) note(parts []part) {
	holders := map[uint32][]follow.Table{}
	p.coverage = map[follow.Table]follow.Coverage{}
	p.entries = map[uint32]bool{}
	for _, t := range parts {
		p.entries[t.entry] = true
		if t.wanted == (follow.Table{}) {
			continue
		}
		holders[t.oid] = append(holders[t.oid], t.wanted)
		covered := p.coverage[t.wanted]
		covered.Version += t.version + " "
		if covered.WhyNot == "" {
			covered.WhyNot = p.whyNot(t)
		}
		p.coverage[t.wanted] = covered
	}
	p.holders.Store(&holders)
}

func (p *publication) whyNot(t part) string {
	name := quote(t.name)
	switch {
	case t.kind == partitioned:
		return "" // it has no rows of its own
	case t.kind != ordinary:
		return name + " is not an ordinary table"
	case !t.isLogged:
		return name + " is unlogged; run: ALTER TABLE " + name + " SET LOGGED;"
	case !t.hasIdentity:
		return name + " has no key that can identify a row, so publishing it would make its updates fail; " +
			"add a primary key, or run: ALTER TABLE " + name + " REPLICA IDENTITY FULL;"
	case t.entry == 0:
		whyNot := name + " is not published"
		if refusal := p.failures[t.name].message; refusal != "" {
			whyNot += " (" + refusal + ")"
		}
		return whyNot + "; run: " + p.alterSQL("ADD", t.name) + ";"
	case !t.isWhole:
		return "only some changes of " + name + " are published; run: " + p.alterSQL("DROP", t.name) + ";"
	}
	return ""
}
