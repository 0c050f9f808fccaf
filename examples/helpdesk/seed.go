package main

import (
	"fmt"
	"strings"

	"gorm.io/gorm"
)

// The demonstration data. Tickets are numbered from 1, one tenant after another.
var (
	subdomains = []string{"acme", "globex", "initech"}
	userNames  = []string{"Ada", "Ben", "Cleo", "Dev", "Eve", "Finn"}
	topics     = []string{"billing", "login", "export", "mobile", "outage"}
)

const ticketsPerTenant = 40

func migrate(db *gorm.DB) error {
	return db.AutoMigrate(&Plan{}, &Tenant{}, &User{}, &Session{}, &Usage{}, &Tag{}, &Ticket{}, &Comment{})
}

// seed fills the database if it is empty.
func seed(db *gorm.DB) error {
	return db.Transaction(func(tx *gorm.DB) error {
		var tenants int64
		if err := tx.Model(&Tenant{}).Count(&tenants).Error; err != nil || tenants > 0 {
			return err
		}
		plans := []Plan{
			{Name: "Enterprise", MaxOpenTickets: 1000, MaxRequests: 10_000_000},
			{Name: "Team", MaxOpenTickets: 100, MaxRequests: 1_000_000},
			{Name: "Free", MaxOpenTickets: 30, MaxRequests: 100_000},
		}
		if err := tx.Create(&plans).Error; err != nil {
			return err
		}
		for i, subdomain := range subdomains {
			if err := seedTenant(tx, Tenant{Subdomain: subdomain, PlanID: plans[i].ID}); err != nil {
				return err
			}
		}
		return nil
	})
}

func seedTenant(tx *gorm.DB, tenant Tenant) error {
	if err := tx.Create(&tenant).Error; err != nil {
		return err
	}
	if err := tx.Create(&Usage{TenantID: tenant.ID}).Error; err != nil {
		return err
	}
	var users []User
	for _, name := range userNames {
		users = append(users, User{TenantID: tenant.ID, Name: name, Email: email(name, tenant.Subdomain)})
	}
	if err := tx.Create(&users).Error; err != nil {
		return err
	}
	var sessions []Session
	for _, user := range users {
		sessions = append(sessions, Session{Token: demoToken(user.Name, tenant.Subdomain), UserID: user.ID})
	}
	if err := tx.Create(&sessions).Error; err != nil {
		return err
	}
	var tags []Tag
	for _, topic := range topics {
		tags = append(tags, Tag{TenantID: tenant.ID, Name: topic})
	}
	if err := tx.Create(&tags).Error; err != nil {
		return err
	}
	var tickets []Ticket
	for i := range ticketsPerTenant {
		tag := tags[i%len(tags)]
		requester, agent := users[i%len(users)], users[(i+1)%len(users)]
		tickets = append(tickets, Ticket{
			TenantID: tenant.ID, RequesterID: requester.ID, State: []string{open, open, solved}[i%3],
			Subject: fmt.Sprintf("Trouble with %s (%d)", tag.Name, i+1), Tags: []Tag{tag},
			Comments: []Comment{
				{AuthorID: requester.ID, Body: "It worked yesterday."},
				{AuthorID: agent.ID, Body: "We are looking into it."},
			},
		})
	}
	return tx.Create(&tickets).Error
}

func email(name, subdomain string) string {
	return strings.ToLower(name) + "@" + subdomain + ".example"
}

// demoToken is that of a seeded session. Anybody can guess it.
func demoToken(name, subdomain string) string { return strings.ToLower(name) + "-" + subdomain }
