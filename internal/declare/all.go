package declare

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"gorm.io/gorm/schema"

	"github.com/kasket-go/kasket/internal/sqltext"
)

var (
	serverSchema = regexp.MustCompile(`(?i)^(information_schema|performance_schema|mysql|sys|pg_.*)$`)
	serverTable  = regexp.MustCompile(`(?i)^(pg|sqlite|pragma)_`)
)

// isServers reports whether a table is the server's own, which changes without any write of the application's.
func isServers(table sqltext.Name) bool {
	return serverSchema.MatchString(table.Schema) || serverTable.MatchString(table.Table)
}

// addAll takes a declaration of every table.
func (s *Set) addAll(spec Spec) error {
	switch {
	case spec.Err != nil:
		return spec.Err
	case len(spec.Indexes) > 0, len(spec.Columns) > 0, spec.TTL != 0, spec.Whole, spec.Local,
		spec.ChunkSize != 0, spec.ReloadBefore != 0:
		return errors.New("it takes only Except; for anything else, add a kasket.Model or kasket.Table beside it")
	}
	s.all = &Declared{Spec: Spec{All: true}, implied: true}
	for _, exception := range spec.Except {
		d, err := s.exception(exception)
		if err != nil {
			return fmt.Errorf("Except: %w", err) //nolint:staticcheck // it is the name of a method
		}
		s.excepted = append(s.excepted, d)
	}
	return nil
}

func (s *Set) exception(spec Spec) (*Declared, error) {
	if spec.Model == nil {
		if strings.TrimSpace(spec.Table) == "" {
			return nil, errors.New("a model is nil, or a name is empty")
		}
		return &Declared{Spec: spec, Name: sqltext.ParseName(strings.TrimSpace(spec.Table))}, nil
	}
	if !isStruct(spec.Model) {
		return nil, fmt.Errorf("a %T is neither a struct, a pointer to one, nor a table's name", spec.Model)
	}
	model, err := s.models.Parse(spec.Model)
	if err != nil {
		return nil, fmt.Errorf("%T: %w", spec.Model, err)
	}
	return &Declared{Spec: spec, Schema: model, Name: sqltext.ParseName(model.Table)}, nil
}

// checkExceptions fails if a table is both listed and excepted.
func (s *Set) checkExceptions() error {
	for _, d := range s.listed {
		if s.isExcepted(d.Name, d.Schema) {
			return fmt.Errorf("%s: the table is also in AllTables().Except; remove one of the two", &d.Spec)
		}
	}
	return nil
}

func (s *Set) isExcepted(table sqltext.Name, model *schema.Schema) bool {
	return slices.ContainsFunc(s.excepted, func(d *Declared) bool { return d.appliesTo(table, model) })
}
