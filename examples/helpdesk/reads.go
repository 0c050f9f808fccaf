package main

import (
	"cmp"
	"fmt"
	"strconv"

	"gorm.io/gorm"

	"github.com/kasket-go/kasket"
)

const pageSize = 15

// listPlans uses no index, but any query on a whole table is cached.
func listPlans(r *request) (plans []Plan, err error) {
	err = r.db.Order("max_open_tickets").Find(&plans).Error
	return plans, err
}

func queue(db *gorm.DB, tenantID int64, state string) *gorm.DB {
	return db.Model(&Ticket{}).Where("tenant_id = ? AND state = ?", tenantID, state)
}

func byID(db *gorm.DB) *gorm.DB { return db.Order("id") }

func listTickets(r *request) (tickets []Ticket, err error) {
	err = queue(r.db, r.tenant.ID, cmp.Or(r.http.FormValue("state"), open)).
		Preload("Requester").Preload("Tags", byID).Order("id DESC").Limit(pageSize).Find(&tickets).Error
	return tickets, err
}

func showTicket(r *request) (Ticket, error) {
	withPeople := r.db.Preload("Requester").Preload("Comments.Author")
	return r.ticket(withPeople.Preload("Tags", byID).Preload("Comments", byID))
}

// ticket returns the one that the path names, if it is the tenant's.
func (r *request) ticket(db *gorm.DB) (ticket Ticket, err error) {
	id, err := strconv.ParseInt(r.http.PathValue("id"), 10, 64)
	if err != nil {
		return ticket, gorm.ErrRecordNotFound
	}
	err = db.Where("tenant_id = ?", r.tenant.ID).First(&ticket, id).Error
	return ticket, err
}

// searchTickets is cached by tenant_id, which leads one of the database's indexes.
func searchTickets(r *request) (tickets []Ticket, err error) {
	text, err := r.field("q")
	if err != nil {
		return nil, err
	}
	err = r.db.Where("tenant_id = ? AND subject LIKE ?", r.tenant.ID, "%"+text+"%").
		Order("id DESC").Limit(pageSize).Find(&tickets).Error
	return tickets, err
}

// Dashboard sums up a tenant's tickets.
type Dashboard struct {
	Open      int            `json:"open"`
	Solved    int64          `json:"solved"`
	OpenByTag map[string]int `json:"open_by_tag"`
}

// showDashboard is computed again when any row that it read changes.
func showDashboard(r *request) (Dashboard, error) {
	return kasket.Fetch(r.db, fmt.Sprint("dashboard/", r.tenant.ID), func(db *gorm.DB) (Dashboard, error) {
		var tickets []Ticket
		if err := queue(db, r.tenant.ID, open).Preload("Tags").Find(&tickets).Error; err != nil {
			return Dashboard{}, err
		}
		d := Dashboard{Open: len(tickets), OpenByTag: map[string]int{}}
		for _, ticket := range tickets {
			for _, tag := range ticket.Tags {
				d.OpenByTag[tag.Name]++
			}
		}
		err := queue(db, r.tenant.ID, solved).Count(&d.Solved).Error
		return d, err
	})
}
