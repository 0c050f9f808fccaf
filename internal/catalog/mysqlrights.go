package catalog

import (
	"context"
	"regexp"
	"strings"
)

// Unlike information_schema, SHOW GRANTS includes what comes through roles.
func (mysql) readRights(ctx context.Context, q Querier) rights {
	var lines []string
	const text = "SHOW GRANTS /* on information_schema */"
	err := query{text: text}.read(ctx, q, func(row []string) { lines = append(lines, row[0]) })
	if err != nil || len(lines) == 0 {
		return nil // a proxy may refuse it, and then nothing can be shown
	}
	return mysqlRights(lines)
}

// grant is the rights to all tables of the databases that match a pattern.
type grant struct {
	rights    string
	databases *regexp.Regexp
}

var databaseGrant = regexp.MustCompile("^GRANT (.+?) ON (?:\\*|[`\"](.+?)[`\"])\\.\\* TO ")

// mysqlRights keeps only the rights, since a line may hold a password's hash.
func mysqlRights(lines []string) rights {
	wildcards := strings.NewReplacer(`\\_`, "_", `\\%`, "%", "_", ".", "%", ".*")
	var grants []grant
	for _, line := range lines {
		match := databaseGrant.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		pattern := ".*"
		if match[2] != "" {
			pattern = wildcards.Replace(regexp.QuoteMeta(match[2]))
		}
		if databases, err := regexp.Compile("(?i)^" + pattern + "$"); err == nil {
			grants = append(grants, grant{match[1], databases})
		}
	}
	return func(database string) string {
		var held string
		for _, g := range grants {
			if g.databases.MatchString(database) {
				held += g.rights + ","
			}
		}
		hidden := "triggers"
		if hasWord(held, "ALL") || hasWord(held, "TRIGGER") {
			return ""
		}
		if !hasWord(held, "INSERT") && !hasWord(held, "UPDATE") && !hasWord(held, "DELETE") {
			hidden = "triggers and foreign keys"
		}
		return "the database user may not see all the " + hidden + " of " + database +
			", and rows that they change stay cached: GRANT TRIGGER ON `" + database + "`.* to that user"
	}
}
