package main

import (
	"time"

	"github.com/kasket-go/kasket"
)

// newCache says what is cached, beyond primary keys and the tags below.
func newCache(cfg kasket.Config) *kasket.Cache {
	return kasket.Plugin(cfg, &Tenant{}, &User{}, &Ticket{}, &Comment{}, &Tag{},
		kasket.Model(&Plan{}).WholeTable(),
		kasket.Table("ticket_tags").HasKasketOn("ticket_id"))
}

// Plan is what a tenant pays for.
type Plan struct {
	ID             int64  `json:"-"`
	Name           string `json:"name"`
	MaxOpenTickets int64  `json:"max_open_tickets"`
}

// Tenant is a company with a helpdesk of its own.
type Tenant struct {
	ID        int64  `json:"-"`
	Subdomain string `json:"subdomain" gorm:"uniqueIndex" kasket:"index"`
	PlanID    int64  `json:"-"`
	Plan      *Plan  `json:"plan"`
}

// User is a customer or an agent of one tenant.
type User struct {
	ID       int64  `json:"-"`
	TenantID int64  `json:"-" gorm:"uniqueIndex:users_login" kasket:"index:login"`
	Email    string `json:"email" gorm:"uniqueIndex:users_login" kasket:"index:login"`
	Name     string `json:"name"`
}

// The states of a ticket.
const (
	open   = "open"
	solved = "solved"
)

// Ticket is a request for help.
type Ticket struct {
	ID          int64     `json:"id"`
	TenantID    int64     `json:"-" gorm:"index:tickets_queue" kasket:"index:queue"`
	State       string    `json:"state" gorm:"index:tickets_queue" kasket:"index:queue"`
	Subject     string    `json:"subject"`
	RequesterID int64     `json:"-"`
	Requester   *User     `json:"requester,omitempty"`
	Comments    []Comment `json:"comments,omitempty"`
	Tags        []Tag     `json:"tags,omitempty" gorm:"many2many:ticket_tags"`
	CreatedAt   time.Time `json:"created_at"`
}

// Comment is one message on a ticket.
type Comment struct {
	ID        int64     `json:"id"`
	TicketID  int64     `json:"-" gorm:"index" kasket:"index"`
	AuthorID  int64     `json:"-"`
	Author    *User     `json:"author,omitempty"`
	Body      string    `json:"body"`
	CreatedAt time.Time `json:"created_at"`
}

// Tag labels any number of one tenant's tickets.
type Tag struct {
	ID       int64  `json:"-"`
	TenantID int64  `json:"-" gorm:"uniqueIndex:tags_name" kasket:"index:name"`
	Name     string `json:"name" gorm:"uniqueIndex:tags_name" kasket:"index:name"`
}
