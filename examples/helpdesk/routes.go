package main

import (
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"strings"

	"gorm.io/gorm"
)

func routes(db *gorm.DB) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /plans", handle(db, listPlans))
	mux.Handle("GET /usage", handle(db, showUsage))
	mux.Handle("POST /sessions", handle(db, openSession))
	mux.Handle("DELETE /sessions/current", handle(db, closeSession))
	mux.Handle("GET /dashboard", handle(db, showDashboard))
	mux.Handle("GET /search", handle(db, searchTickets))
	mux.Handle("GET /tickets", handle(db, listTickets))
	mux.Handle("GET /tickets/{id}", handle(db, showTicket))
	mux.Handle("POST /tickets", handle(db, createTicket))
	mux.Handle("POST /tickets/{id}/comments", handle(db, addComment))
	mux.Handle("POST /tickets/{id}/tags", handle(db, addTag))
	mux.Handle("POST /tickets/{id}/solve", handle(db, solveTicket))
	return mux
}

// request is an HTTP request whose tenant and user are known.
type request struct {
	http    *http.Request
	db      *gorm.DB
	tenant  Tenant
	session Session
	user    User
	usage   Usage
}

// refusal is an error that the client is told of.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

// handle admits the caller, and sends the action's result as JSON.
func handle[T any](db *gorm.DB, action func(*request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, httpRequest *http.Request) {
		r := &request{http: httpRequest, db: db.WithContext(httpRequest.Context())}
		var result T
		err := r.admit()
		if err == nil {
			result, err = action(r)
		}
		var refused refusal
		switch {
		case errors.As(err, &refused):
			http.Error(w, refused.message, refused.status)
		case errors.Is(err, gorm.ErrRecordNotFound):
			http.NotFound(w, httpRequest)
		case err != nil:
			log.Printf("%s: %v", httpRequest.Pattern, err)
			http.Error(w, "internal error", http.StatusInternalServerError)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(result) // the client may have gone
		}
	}
}

// admit starts every request: it finds the tenant and the user, and counts the request.
func (r *request) admit() error {
	subdomain, _, _ := strings.Cut(strings.ToLower(r.http.Host), ".")
	if err := r.db.Preload("Plan").First(&r.tenant, "subdomain = ?", subdomain).Error; err != nil {
		return err
	}
	if err := r.authenticate(); err != nil {
		return err
	}
	return r.meter()
}

// field returns a required value of the form or the query string.
func (r *request) field(name string) (string, error) {
	if value := r.http.FormValue(name); value != "" {
		return value, nil
	}
	return "", refusal{http.StatusBadRequest, name + " is required"}
}
