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
	http   *http.Request
	db     *gorm.DB
	tenant Tenant
	user   User
}

// refusal is an error that the client is told of.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

// handle identifies the caller, and sends the action's result as JSON.
func handle[T any](db *gorm.DB, action func(*request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, httpRequest *http.Request) {
		r := &request{http: httpRequest, db: db.WithContext(httpRequest.Context())}
		var result T
		err := r.identify()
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

// identify makes the three lookups that start every request. The X-User header stands in for a session.
func (r *request) identify() error {
	subdomain, _, _ := strings.Cut(strings.ToLower(r.http.Host), ".")
	if err := r.db.Preload("Plan").First(&r.tenant, "subdomain = ?", subdomain).Error; err != nil {
		return err
	}
	err := r.db.First(&r.user, "tenant_id = ? AND email = ?", r.tenant.ID, r.http.Header.Get("X-User")).Error
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return refusal{http.StatusUnauthorized, "X-User must be the email of one of the tenant's users"}
	}
	return err
}

// field returns a required value of the form or the query string.
func (r *request) field(name string) (string, error) {
	if value := r.http.FormValue(name); value != "" {
		return value, nil
	}
	return "", refusal{http.StatusBadRequest, name + " is required"}
}
