package main

import (
	"time"

	"github.com/kasket-go/kasket"
)

// newCache caches every table, by the database's indexes and the models' associations.
func newCache(cfg kasket.Config) *kasket.Cache {
	return kasket.Plugin(cfg, kasket.AllTables(), kasket.Model(&Plan{}).WholeTable())
}

// Plan is what a tenant pays for.
type Plan struct {
	ID             int64  `json:"-"`
	Name           string `json:"name"`
	MaxOpenTickets int64  `json:"max_open_tickets"`
	MaxRequests    int64  `json:"max_requests"`
}

// Tenant is a company with a helpdesk of its own.
type Tenant struct {
	ID        int64  `json:"-"`
	Subdomain string `json:"subdomain" gorm:"uniqueIndex"`
	PlanID    int64  `json:"-"`
	Plan      *Plan  `json:"plan"`
}

// User is a customer or an agent of one tenant.
type User struct {
	ID       int64  `json:"-"`
	TenantID int64  `json:"-" gorm:"uniqueIndex:users_login"`
	Email    string `json:"email" gorm:"uniqueIndex:users_login"`
	Name     string `json:"name"`
}

// Session lets whoever has its token act as a user.
type Session struct {
	ID     int64  `json:"-"`
	Token  string `json:"token" gorm:"uniqueIndex"`
	UserID int64  `json:"-"`
	// ExpiresAt is nil for one that lasts until it is closed.
	ExpiresAt *time.Time `json:"expires_at"`
}

// Usage counts one tenant's requests.
type Usage struct {
	TenantID int64 `json:"-" gorm:"primaryKey;autoIncrement:false"`
	Used     int64 `json:"used"`
}

// The states of a ticket.
const (
	open   = "open"
	solved = "solved"
)

// Ticket is a request for help.
type Ticket struct {
	ID          int64     `json:"id"`
	TenantID    int64     `json:"-" gorm:"index:tickets_queue"`
	State       string    `json:"state" gorm:"index:tickets_queue"`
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
	TicketID  int64     `json:"-" gorm:"index"`
	AuthorID  int64     `json:"-"`
	Author    *User     `json:"author,omitempty"`
	Body      string    `json:"body"`
	CreatedAt time.Time `json:"created_at"`
}

// Tag labels any number of one tenant's tickets.
type Tag struct {
	ID       int64  `json:"-"`
	TenantID int64  `json:"-" gorm:"uniqueIndex:tags_name"`
	Name     string `json:"name" gorm:"uniqueIndex:tags_name"`
}
