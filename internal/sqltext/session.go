package sqltext

import "slices"

// settings change which tables names mean, or which rows and values queries give.
var settings = set(`search_path schema role authorization session_authorization timezone time_zone zone
	names charset character character_set_client character_set_connection character_set_results
	collation_connection client_encoding datestyle intervalstyle extra_float_digits bytea_output
	sql_mode standard_conforming_strings all
	tx_isolation transaction_isolation default_transaction_isolation read_uncommitted
	sql_select_limit sql_auto_is_null div_precision_increment group_concat_max_len lc_time_names max_sort_length
	default_week_format row_security transform_null_equals array_nulls timezone_abbreviations lc_monetary
	lc_numeric lc_time case_sensitive_like reverse_unordered_selects full_column_names short_column_names`)

// diagnostics are the functions that tell about an earlier statement.
var diagnostics = set(`found_rows row_count last_insert_id changes total_changes last_insert_rowid lastval currval`)

func (s *Statement) changeSession(lasting bool) {
	s.Session = true
	s.Lasting = s.Lasting || lasting
}

// assumeTheWorst is the verdict on a statement whose effect is unknown.
func (s *Statement) assumeTheWorst(l *lexer) {
	s.Anything = true
	s.DDL = true
	s.Commits = s.Commits || l.Server == MySQL
	s.changeSession(true)
}

func namesSetting(ts tokens) bool {
	return slices.ContainsFunc(ts, func(t token) bool { return t.isName() && settings[Lower(t.text)] })
}

func (s *Statement) readSet(l *lexer, ts tokens) {
	if ts.at(1).is("statement") {
		s.assumeTheWorst(l)
		return
	}
	s.scan(l, ts)
	s.Sets = true
	s.readSettings(l, ts)
	if _, setting := ts.until("autocommit"); len(setting) > 0 && l.Server == MySQL {
		s.Transaction, s.Commits = AutocommitOff, true
		value := setting[1:].skip(":", "=").at(0)
		if slices.Contains([]string{"1", "on", "true", "default"}, Lower(value.text)) {
			s.Transaction = AutocommitOn
		}
	}
}

func (s *Statement) readSettings(l *lexer, ts tokens) {
	switch {
	case ts.at(1).is("transaction"):
		s.Primes = true
		if l.Server == MySQL && ts.has("uncommitted") {
			s.changeSession(true)
		}
	case ts[0].is("use"), ts.has("isolation"), namesSetting(ts):
		s.changeSession(l.Server != Postgres || !ts.at(1).is("local"))
	}
	if ts.mentions("insert_id", "last_insert_id", "tx_isolation", "transaction_isolation", "tx_read_only",
		"transaction_read_only") {
		s.Primes = true
	}
}

func (s *Statement) readPragma(ts tokens) {
	if namesSetting(ts) && ts.has("=", "(") {
		s.Sets = true
		s.changeSession(true)
	}
}

// scanNeighbours finds what ties the text to the statement before or after it.
func (s *Statement) scanNeighbours(l *lexer, ts tokens) {
	s.Primes = s.Primes || l.Server == MySQL && ts.has("sql_calc_found_rows")
	s.Diagnoses = slices.ContainsFunc(s.Calls, func(name string) bool { return diagnostics[name] }) ||
		ts.has("show") && ts.has("warnings", "errors") ||
		ts.has("get") && ts.has("diagnostics") ||
		ts.has("@") && ts.has("warning_count", "error_count", "last_insert_id", "identity")
}

// scanRoutineSession finds the settings and temporary tables in one statement of a routine.
func (s *Statement) scanRoutineSession(l *lexer, ts tokens) {
	for i, t := range ts {
		before := ts.at(i - 1)
		if i > 0 && !before.is("begin", "atomic", "then", "else", "loop", "do", "repeat") {
			continue
		}
		switch {
		case t.is("set", "reset", "discard") && !ts.at(i+2).is(".") && !ts.at(i+1).is("transaction"):
			s.readSettings(l, ts[i:])
		case t.is("create"):
			s.readCreate(l, ts[i+1:].skip("or", "replace"))
		}
	}
}
