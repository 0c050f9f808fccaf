package declare

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"gorm.io/gorm/schema"
)

// tagPart matches a key with its quoted value, if it has one, or else a stray quoted text.
// reflect gives up at the first comma or space that is out of place, and would hide the tags after it.
var tagPart = regexp.MustCompile(`([\w.-]+)\s*[:=]?\s*("(?:[^"\\]|\\.)*")?|"(?:[^"\\]|\\.)*"`)

// kasketTag returns the items of a field's kasket tags, or none if it has no such tag.
func kasketTag(field reflect.StructField) (items []string, err error) {
	for _, part := range tagPart.FindAllStringSubmatch(string(field.Tag), -1) {
		if !strings.EqualFold(part[1], "kasket") {
			continue
		}
		value, err := strconv.Unquote(part[2])
		if err != nil {
			return nil, fmt.Errorf("field %s: the tag `%s` is malformed; write kasket:\"index\"", field.Name, field.Tag)
		}
		value = strings.ReplaceAll(strings.TrimRight(value, ",; "), ";", ",")
		items = append(items, strings.Split(value, ",")...)
	}
	return items, nil
}

// indexName returns the name in "index:name", which is empty for "index".
func indexName(item string) (name string, ok bool) {
	keyword, name, named := strings.Cut(strings.ToLower(item), ":")
	name = strings.TrimSpace(name)
	badName := named && (name == "" || strings.Contains(name, ":"))
	return name, strings.TrimSpace(keyword) == "index" && !badName
}

// taggedIndexes returns the indexes that a model's tags declare, embedded structs included.
func taggedIndexes(model *schema.Schema) (indexes [][]string, err error) {
	if err := checkTagsHaveColumns(model, model.ModelType, nil); err != nil {
		return nil, err
	}
	positions := map[string]int{}
	for _, field := range model.Fields {
		items, err := kasketTag(field.StructField)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			name, ok := indexName(item)
			if !ok {
				return nil, fmt.Errorf(`field %s: the tag kasket:%q is malformed; write "index" or "index:name"`,
					field.Name, strings.Join(items, ","))
			}
			if name == "" {
				indexes = append(indexes, []string{field.DBName})
				continue
			}
			// A struct that is embedded twice declares its indexes twice.
			name = field.TagSettings["EMBEDDEDPREFIX"] + name
			if _, seen := positions[name]; !seen {
				positions[name] = len(indexes)
				indexes = append(indexes, nil)
			}
			indexes[positions[name]] = append(indexes[positions[name]], field.DBName)
		}
	}
	return indexes, nil
}

// checkTagsHaveColumns looks at the struct itself, because a schema omits
// unexported fields and the fields that embed others. The path leads from the model to t.
func checkTagsHaveColumns(model *schema.Schema, t reflect.Type, path []string) error {
	for i := range t.NumField() {
		field := t.Field(i)
		items, err := kasketTag(field)
		if err != nil {
			return err
		}
		inner := append(slices.Clone(path), field.Name)
		embeds := slices.ContainsFunc(model.Fields, func(f *schema.Field) bool {
			return len(f.BindNames) > len(inner) && slices.Equal(f.BindNames[:len(inner)], inner)
		})
		hasColumn := slices.ContainsFunc(model.Fields, func(f *schema.Field) bool {
			return f.DBName != "" && slices.Equal(f.BindNames, inner)
		})
		switch {
		case embeds && len(items) > 0:
			return fmt.Errorf("field %s embeds a struct, so its kasket tag names no column; "+
				"tag the fields inside it, or use HasKasketOn", field.Name)
		case !hasColumn && len(items) > 0:
			return fmt.Errorf("field %s has a kasket tag but no column", field.Name)
		case embeds && pointee(field.Type).Kind() == reflect.Struct:
			if err := checkTagsHaveColumns(model, pointee(field.Type), inner); err != nil {
				return err
			}
		}
	}
	return nil
}

// SplitNames accepts "a, b" for "a", "b", and quoted names.
func SplitNames(lists []string) (names []string) {
	for name := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		name = strings.Trim(name, " \t\r\n`\"'[]")
		if name != "" {
			names = append(names, name)
		}
	}
	return names
}

// columnsOf returns the model's columns for names that may be those of fields.
func columnsOf(model *schema.Schema, names []string) (columns []string, err error) {
	for _, name := range names {
		name = strings.TrimPrefix(strings.NewReplacer("`", "", `"`, "").Replace(name), model.Table+".")
		field := fieldNamed(model, name)
		if field == nil || field.DBName == "" {
			return nil, unknownColumn(name, model.DBNames)
		}
		if !slices.Contains(columns, field.DBName) {
			columns = append(columns, field.DBName)
		}
	}
	return columns, nil
}

func fieldNamed(model *schema.Schema, name string) *schema.Field {
	if field := model.LookUpField(name); field != nil {
		return field
	}
	for _, field := range model.Fields {
		if strings.EqualFold(field.DBName, name) || strings.EqualFold(field.Name, name) {
			return field
		}
	}
	return nil
}

func unknownColumn(name string, known []string) error {
	return fmt.Errorf("there is no column %q; the columns are %s", name, strings.Join(known, ", "))
}
