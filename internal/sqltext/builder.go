package sqltext

import (
	"fmt"
	"strconv"
	"strings"
)

// Fragment is a piece of a statement, with the arguments that it uses.
type Fragment struct {
	// Parts is the text around the placeholders.
	Parts []string
	// Params holds the position of each placeholder's argument.
	Params []int
}

// Builder assembles a statement and its arguments.
type Builder struct {
	Dialect Dialect
	Args    []any
	// InlineNumbers writes whole numbers into the text. A MySQL statement with
	// no arguments takes one round trip instead of two.
	InlineNumbers bool
	text          strings.Builder
}

// SQL returns the text built so far.
func (b *Builder) SQL() string { return b.text.String() }

// Text appends SQL as it is.
func (b *Builder) Text(parts ...string) *Builder {
	for _, part := range parts {
		b.text.WriteString(part)
	}
	return b
}

// Names appends a comma-separated list of quoted names.
func (b *Builder) Names(names ...string) *Builder {
	for i, name := range names {
		b.Comma(i).Text(b.Dialect.Quote(name))
	}
	return b
}

// Comma appends a comma before every item of a list but the first.
func (b *Builder) Comma(item int) *Builder {
	if item > 0 {
		b.text.WriteByte(',')
	}
	return b
}

// Arg appends a placeholder for value.
func (b *Builder) Arg(value any) *Builder {
	if b.InlineNumbers {
		switch value.(type) {
		case int, int32, int64, uint, uint32, uint64:
			return b.Text(" ", fmt.Sprint(value), " ")
		}
	}
	b.Args = append(b.Args, value)
	if b.Dialect.traits().numbersParams {
		return b.Text("$", strconv.Itoa(len(b.Args)))
	}
	return b.Text("?")
}

// Fragment appends f, taking its arguments from those of its own statement.
func (b *Builder) Fragment(f Fragment, args []any) *Builder {
	for i, part := range f.Parts {
		if i > 0 {
			b.Arg(args[f.Params[i-1]])
		}
		b.Text(part)
	}
	return b
}

// All appends conditions, joined by AND.
func (b *Builder) All(conditions []Condition, args []any) *Builder {
	for i, c := range conditions {
		if i > 0 {
			b.Text(" AND ")
		}
		b.Text("(").Fragment(c.SQL, args).Text(")")
	}
	return b
}

// In appends the condition that columns equal one of the tuples in values,
// which holds len(columns) values for each.
func (b *Builder) In(columns []string, values []any) *Builder {
	if len(values) == len(columns) {
		for i, column := range columns {
			if i > 0 {
				b.Text(" AND ")
			}
			b.Names(column).Text("=").Arg(values[i])
		}
		return b
	}
	var open, shut string
	if len(columns) > 1 {
		open, shut = "(", ")"
	}
	b.Text(open).Names(columns...).Text(shut, " IN (")
	for row := 0; row < len(values); row += len(columns) {
		b.Comma(row).Text(open)
		for i := range columns {
			b.Comma(i).Arg(values[row+i])
		}
		b.Text(shut)
	}
	return b.Text(")")
}
