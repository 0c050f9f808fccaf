package kasket

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"gorm.io/gorm/schema"
)

// Declaration says how one table is cached. Start with [Model] or [Table], and
// pass the result to [Plugin]. Its methods change and return it; db.Use reports
// their mistakes.
//
// Columns are named as in the database or as in the struct, in any letter case.
type Declaration struct {
	model any
	table string

	indexes      [][]string
	columns      []string
	ttl          time.Duration
	whole, local bool
	chunkSize    int
	reloadBefore time.Duration
	err          error
}

// Model declares a model, given as a struct or a pointer to one. Its primary
// key is always indexed, and so are its fields tagged kasket:"index". Fields
// tagged kasket:"index:name" with one name make a composite index.
//
// The declaration also holds for any table that the model is read from through db.Table.
func Model(model any) *Declaration {
	return (&Declaration{model: model}).require(model != nil, "the model is nil")
}

// Table declares a table that has no struct, such as the join table of a
// many-to-many Preload. Its primary key is always indexed.
//
//	kasket.Table("post_tags").HasKasketOn("post_id")
func Table(name string) *Declaration {
	return (&Declaration{table: name}).require(strings.TrimSpace(name) != "", "the name is empty")
}

// HasKasketOn adds one index. A query is cached if it fixes every column of an
// index by = or IN. Call it again for another index.
func (d *Declaration) HasKasketOn(columns ...string) *Declaration {
	columns = splitNames(columns)
	d.indexes = append(d.indexes, columns)
	return d.require(len(columns) > 0, "HasKasketOn needs a column")
}

// Columns limits what may be cached to the named columns and the primary key.
// A query that selects another goes to the database, so the others never reach
// the store. Filters may also use indexed columns and the soft-delete column.
func (d *Declaration) Columns(names ...string) *Declaration {
	names = splitNames(names)
	d.columns = append(d.columns, names...)
	return d.require(len(names) > 0, "Columns needs a column")
}

// Local keeps the table in each process's memory even if Config.Store is
// shared. It stays never stale, so with several processes each write takes
// about a second and stops the table's caching for about 12. Use it for tables
// that are rarely written.
func (d *Declaration) Local() *Declaration {
	d.local = true
	return d
}

func (d *Declaration) require(ok bool, format string, args ...any) *Declaration {
	if !ok {
		d.err = errors.Join(d.err, fmt.Errorf(format, args...))
	}
	return d
}

// splitNames accepts "a, b" for "a", "b", and quoted names.
func splitNames(lists []string) (names []string) {
	for name := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		if name = strings.Trim(name, " \t\r\n`\"'[]"); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// taggedIndexes returns the indexes that a model's tags declare, embedded structs included.
func taggedIndexes(model *schema.Schema) (indexes [][]string, err error) {
	named := map[string]int{}
	for _, field := range model.Fields {
		tag, tagged := field.Tag.Lookup(pluginName)
		if !tagged {
			if strings.Contains(" "+string(field.Tag), " "+pluginName+":") {
				return nil, fmt.Errorf("field %s: the tag `%s` is malformed; write kasket:\"index\"", field.Name, field.Tag)
			}
			continue
		}
		if field.DBName == "" {
			return nil, fmt.Errorf("field %s has a kasket tag but no column", field.Name)
		}
		for item := range strings.SplitSeq(strings.ReplaceAll(strings.TrimRight(tag, "; "), ";", ","), ",") {
			keyword, name, composite := strings.Cut(strings.ToLower(item), ":")
			name = strings.TrimSpace(name)
			if strings.TrimSpace(keyword) != "index" || composite && (name == "" || strings.Contains(name, ":")) {
				return nil, fmt.Errorf("field %s: the tag kasket:%q is malformed; write \"index\" or \"index:name\"", field.Name, tag)
			}
			// A struct that is embedded twice declares its indexes twice.
			name = field.TagSettings["EMBEDDEDPREFIX"] + name
			if at, seen := named[name]; composite && seen {
				indexes[at] = append(indexes[at], field.DBName)
				continue
			}
			if composite {
				named[name] = len(indexes)
			}
			indexes = append(indexes, []string{field.DBName})
		}
	}
	return indexes, nil
}

// columnsOf returns the model's columns for names that may be those of fields.
func columnsOf(model *schema.Schema, names []string) (columns []string, err error) {
	for _, name := range names {
		name = strings.TrimPrefix(strings.NewReplacer("`", "", `"`, "").Replace(name), model.Table+".")
		field := model.LookUpField(name)
		for _, candidate := range model.Fields {
			if field == nil && (strings.EqualFold(candidate.DBName, name) || strings.EqualFold(candidate.Name, name)) {
				field = candidate
			}
		}
		if field == nil || field.DBName == "" {
			return nil, unknownColumn(name, model.DBNames)
		}
		if !slices.Contains(columns, field.DBName) {
			columns = append(columns, field.DBName)
		}
	}
	return columns, nil
}

func unknownColumn(name string, known []string) error {
	return fmt.Errorf("there is no column %q; the columns are %s", name, strings.Join(known, ", "))
}
