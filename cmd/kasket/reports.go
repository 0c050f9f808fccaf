package main

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
)

type statusReport struct {
	Paused   bool            `json:"paused"`
	Follower *followerStatus `json:"follower,omitempty"`
	Tables   []tableStatus   `json:"tables"`
}

type followerStatus struct {
	Leader string `json:"leader"`
	// LagSeconds is zero while the leader is starting.
	LagSeconds float64 `json:"lagSeconds"`
	Behind     bool    `json:"behind"`
}

func (f *followerStatus) text() string {
	switch {
	case !f.Behind:
		return fmt.Sprintf("The follower is %s, with a lag of %.1f s.\n", f.Leader, f.LagSeconds)
	case f.LagSeconds == 0:
		return fmt.Sprintf("Nothing is cached until the follower, %s, has started.\n", f.Leader)
	}
	return fmt.Sprintf("Nothing is cached, because the follower, %s, is %.1f s behind.\n"+
		"If there is to be none any more, run \"kasket follow --off\".\n", f.Leader, f.LagSeconds)
}

type tableStatus struct {
	Name        string   `json:"name"`
	State       string   `json:"state"`
	Indexes     []string `json:"indexes"`
	Followed    bool     `json:"followed,omitempty"`
	NotFollowed string   `json:"notFollowed,omitempty"`
}

func (r statusReport) text() string {
	var out strings.Builder
	if r.Paused {
		out.WriteString("Caching is paused. Run \"kasket resume\" to start it again.\n\n")
	}
	if r.Follower != nil {
		out.WriteString(r.Follower.text() + "\n")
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
	for _, t := range r.Tables {
		if t.NotFollowed != "" {
			fmt.Fprintf(&out, "\n%s is not followed: %s\n", t.Name, t.NotFollowed)
		}
	}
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

type setupReport struct {
	SQL string `json:"sql"`
}

func (r setupReport) text() string { return r.SQL + "\n" }

type offReport struct {
	Following bool `json:"following"`
}

func (offReport) text() string {
	return "Following is off. Processes without Config.Follow cache again, with their usual TTL.\n"
}
