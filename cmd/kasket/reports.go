package main

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
)

type statusReport struct {
	Paused bool          `json:"paused"`
	Tables []tableStatus `json:"tables"`
}

type tableStatus struct {
	Name    string   `json:"name"`
	State   string   `json:"state"`
	Indexes []string `json:"indexes"`
}

func (r statusReport) text() string {
	var out strings.Builder
	if r.Paused {
		out.WriteString("Caching is paused. Run \"kasket resume\" to start it again.\n\n")
	}
	if len(r.Tables) == 0 {
		return out.String() + "No table has been cached yet.\n"
	}
	columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, "TABLE\tSTATE\tINDEXES")
	for _, t := range r.Tables {
		indexes := "-"
		if len(t.Indexes) > 0 {
			indexes = "(" + strings.Join(t.Indexes, ") (") + ")"
		}
		fmt.Fprintf(columns, "%s\t%s\t%s\n", t.Name, t.State, indexes)
	}
	columns.Flush()
	return out.String()
}

type flushReport struct {
	Flushed []string `json:"flushed"`
	Note    string   `json:"note,omitempty"`
}

func (r flushReport) text() string {
	text := "Flushed " + cmp.Or(strings.Join(r.Flushed, ", "), "nothing: no table has been cached yet") + ".\n"
	if r.Note != "" {
		text += r.Note + "\n"
	}
	return text
}

type pauseReport struct {
	Paused bool `json:"paused"`
}

func (r pauseReport) text() string {
	if r.Paused {
		return "Paused. All reads go to the database until \"kasket resume\".\n"
	}
	return "Resumed. Caching starts within a second in a lone process, and in about 12 with several.\n"
}

type ddlReport struct {
	DDL string `json:"ddl"`
}

func (r ddlReport) text() string { return r.DDL + "\n" }
