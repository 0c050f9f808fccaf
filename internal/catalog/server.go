package catalog

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kasket-go/kasket/internal/sqltext"
)

// server is all that differs between the kinds of database server. Its queries give rows
// of rowWidth texts, whose first names the kind of row, so that one statement can join several.
type server interface {
	// check fails for a server that only speaks the protocol, or is too old.
	check(ctx context.Context, q Querier) error
	traits() *traits
	// equality returns how a column compares. definition is its table's.
	equality(typeName, collation, definition string) equality
	// domain returns a column's Domain, given the words for its traits.
	domain(c *Column, traits string) Domain
	// selector returns the expression that Column.Selector describes.
	selector(c *Column, alias string, mayBeGone bool) string
	// splitTrigger returns the events and the body of a trigger.
	splitTrigger(d sqltext.Dialect, event, text string) (sqltext.Ops, string)

	// sessionQuery gives the row that parseSession reads.
	sessionQuery() query
	// surveyQuery gives that row too, the stamps of the functions and of the names, and the
	// stamps of the chosen tables. It may add up those of a schema, unless byTable is set.
	surveyQuery(chosen selection, byTable bool) query
	// describeQuery gives the facts about the chosen tables, with the same stamps.
	describeQuery(chosen selection) query
	// readFunctions calls add for the user's functions, and for what calls them indirectly.
	readFunctions(ctx context.Context, q Querier, add func(*function)) error
	// openTransactions is [OpenTransactions].
	openTransactions(ctx context.Context, q Querier) ([]string, error)
	// readRights returns nil if nothing is known to be hidden from the user.
	readRights(ctx context.Context, q Querier) rights
}

var servers = [...]server{sqltext.Postgres: postgres{}, sqltext.MySQL: mysql{}, sqltext.SQLite: sqlite{}}

// traits are the differences between servers that take no code.
type traits struct {
	// onlySchema is set if no other schema is ever read.
	onlySchema string
	// searchPath is set if a path lists schemas, in lower case unless they are quoted.
	searchPath bool
	// longestName is the number of bytes to which names are cut, or 0.
	longestName int
	// lower puts a name in lower case where the session ignores the case of names.
	lower           func(string) string
	caselessColumns bool
	// slowSurvey is set if stamping a table costs about as much as describing it.
	slowSurvey bool
	// namesQuery gives the rows that readNames reads, and connectionsQuery the ids of
	// live connections. Each is empty where there is nothing to ask.
	namesQuery, connectionsQuery string

	// inProcess is set if no statement can go on after its call has returned.
	inProcess bool
	// errorsAbort is set if a transaction refuses every statement after an error.
	errorsAbort bool
	// These match the texts of errors, and may be nil. failures.go says what each kind means.
	answers, rejections, violations, denials *regexp.Regexp

	// booleans is set if true is not simply 1.
	booleans bool
	// hexText is set if a driver may read text for a binary column as hexadecimal.
	hexText bool
	// floatDigits is set if long strings of digits are compared with integers as floats.
	floatDigits bool
	// looseText is set if even a binary collation takes different texts as equal.
	looseText bool
	// bytesForText is set if the driver gives text as bytes.
	bytesForText bool
}

func (s *Session) traits() *traits { return servers[s.Dialect.Server].traits() }

// selection holds names of tables by schema. Nil stands for all of a schema's.
type selection map[string][]string

// split returns the names of all the schemas, of those that are wholly
// chosen, and of the other tables as "schema.table". Each list is sorted.
func (s selection) split() (schemas, whole, tables []string) {
	schemas = slices.Sorted(maps.Keys(s))
	for _, name := range schemas {
		if s[name] == nil {
			whole = append(whole, name)
		}
		for _, table := range s[name] {
			tables = append(tables, name+"."+table)
		}
	}
	slices.Sort(tables)
	return schemas, whole, tables
}

var versionNumber = regexp.MustCompile(`(\d+)(?:\.(\d+))?(?:\.(\d+))?`)

// checkVersion fails if the first version number in text is below oldest.
func checkVersion(product, text, oldest string) error {
	parts := func(version string) (numbers []int) {
		for part := range strings.SplitSeq(version, ".") {
			n, _ := strconv.Atoi(part) // no number counts as 0
			numbers = append(numbers, n)
		}
		return numbers
	}
	version := versionNumber.FindString(text)
	if slices.Compare(parts(version), parts(oldest)) < 0 {
		return fmt.Errorf("the server is %s %s, which is not supported: the oldest version is %s",
			product, version, oldest)
	}
	return nil
}

func unsupported(product string) error {
	return fmt.Errorf("the server is %s, which is not supported: use PostgreSQL, MySQL, MariaDB or SQLite", product)
}

// rights returns what a schema hides from the user, as advice, or "".
type rights func(schema string) string

// Warnings describes what the user's rights keep the catalog from seeing, and what to grant.
func (c *Catalog) Warnings() []string {
	if c.rights == nil {
		return nil
	}
	var warnings []string
	for _, name := range c.Schemas() {
		if warning := c.rights(name); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}
