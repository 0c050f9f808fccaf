package sqltext

func (s *Statement) readDDL(l *lexer, ts tokens) {
	s.DDL = true
	s.Commits = s.Commits || l.commitsImplicitly
	s.ChangesCascades = s.ChangesCascades ||
		ts.has("trigger", "function", "rule", "inherit", "inherits", "partition") ||
		ts.has("references") && ts.has("delete", "update")
	object := ts[1:].skip("or", "replace", "unique", "online", "ignore")
	names := object.afterObject()
	switch {
	case ts[0].is("create"):
		s.readCreate(l, object)
		if ts.at(2).is("replace") && object.at(0).is("table") {
			s.addTable(l, names, AnyOp)
		}
		s.Anything = s.Anything || ts.at(2).is("replace") && object.at(0).is("database", "schema")
	case l.dropCascades && ts[len(ts)-1].is("cascade") && !ts[0].is("alter"):
		s.Anything = true
	case ts[0].is("truncate"):
		s.addTables(l, ts[1:].skip("table"), AnyOp)
	case object.at(0).is("index", "trigger", "function", "procedure", "sequence", "view", "materialized"):
	case !object.at(0).is("table", "tables", "temporary"):
		s.Anything = true
	case ts[0].is("alter"):
		s.readAlterTable(l, names)
	default:
		s.addTables(l, names, AnyOp)
	}
}

// readAlterTable adds the table, and the other table of a rename, an exchange or an attachment.
func (s *Statement) readAlterTable(l *lexer, ts tokens) {
	s.addTable(l, ts.skip(l.tableModifiers...), AnyOp)
	for i, t := range ts {
		other := ts[i+1:]
		if t.is("rename") && !other.at(0).is("to", "column", "index", "key", "constraint") && !other.at(1).is("to") {
			s.addTable(l, other.skip("as"), AnyOp)
		} else if t.is("to", "table", "partition", "inherit") && other.at(0).isName() {
			s.addTable(l, other, AnyOp)
		}
	}
}

// readCreate reads what follows CREATE.
func (s *Statement) readCreate(l *lexer, ts tokens) {
	s.noteTemporary(l, ts)
	s.HidesTrigger = s.HidesTrigger || ts.at(0).is("temp", "temporary") && ts.at(1).is("trigger")
	ts = ts.skip("global", "local")
	if ts.at(0).is("table", "temp", "temporary", "unlogged", "materialized") {
		_, query := ts.until("as", "select")
		s.scan(l, query)
	}
}

// noteTemporary reads what follows CREATE, or the INTO of a SELECT.
func (s *Statement) noteTemporary(l *lexer, ts tokens) {
	ts = ts.skip("global", "local")
	isTemporary := ts.at(0).is("temp", "temporary") && !ts.at(1).is(".")
	name, _ := l.name(ts.afterObject())
	if isTemporary && !ts.at(1).is("table", "view", "from") {
		name, _ = l.name(ts[1:].skip("recursive", "view")) // SELECT INTO needs no TABLE
	}
	if ts.at(0).is("virtual") {
		name, _ = l.name(ts[1:].afterObject())
	}
	if isTemporary || Lower(name.Schema) == "temp" || name.Schema == "pg_temp" {
		s.Temporary = append(s.Temporary, Name{Table: name.Table})
	}
}

// afterObject drops the "TABLE IF EXISTS" and the like before a name.
func (ts tokens) afterObject() tokens {
	if ts.at(0).is("temp", "temporary", "unlogged") && ts.at(1).is("table", "tables", "view") {
		ts = ts[1:]
	}
	if ts.at(0).is("table", "tables", "view") {
		ts = ts[1:]
	}
	if ts.at(0).is("if") && ts.at(1).is("not", "exists") {
		ts = ts[1:].skip("not", "exists")
	}
	return ts
}
