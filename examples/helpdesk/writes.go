package main

import "net/http"

// The writes are plain GORM: nothing here invalidates by hand.

func createTicket(r *request) (Ticket, error) {
	subject, err := r.field("subject")
	if err != nil {
		return Ticket{}, err
	}
	var count int64
	if err := queue(r.db, r.tenant.ID, open).Count(&count).Error; err != nil {
		return Ticket{}, err
	}
	if count >= r.tenant.Plan.MaxOpenTickets {
		return Ticket{}, refusal{http.StatusPaymentRequired, "the plan allows no more open tickets"}
	}
	ticket := Ticket{TenantID: r.tenant.ID, RequesterID: r.user.ID, State: open, Subject: subject}
	if body := r.http.FormValue("body"); body != "" {
		ticket.Comments = []Comment{{AuthorID: r.user.ID, Body: body}}
	}
	err = r.db.Create(&ticket).Error
	return ticket, err
}

func addComment(r *request) (Comment, error) {
	body, err := r.field("body")
	if err != nil {
		return Comment{}, err
	}
	ticket, err := r.ticket(r.db)
	if err != nil {
		return Comment{}, err
	}
	comment := Comment{TicketID: ticket.ID, AuthorID: r.user.ID, Body: body}
	err = r.db.Create(&comment).Error
	return comment, err
}

func addTag(r *request) (tag Tag, err error) {
	name, err := r.field("name")
	if err != nil {
		return tag, err
	}
	ticket, err := r.ticket(r.db)
	if err != nil {
		return tag, err
	}
	if err := r.db.FirstOrCreate(&tag, Tag{TenantID: r.tenant.ID, Name: name}).Error; err != nil {
		return tag, err
	}
	err = r.db.Model(&ticket).Association("Tags").Append(&tag)
	return tag, err
}

func solveTicket(r *request) (Ticket, error) {
	ticket, err := r.ticket(r.db)
	if err != nil {
		return ticket, err
	}
	err = r.db.Model(&ticket).Update("state", solved).Error
	return ticket, err
}
