package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"time"

	"gorm.io/gorm"
)

var errSignedOut = refusal{http.StatusUnauthorized, "send a live session's token, as Authorization: Bearer <token>"}

// authenticate asks with another time on each request. The session's row is
// cached by its token, and kasket compares the time with that row's expiry.
func (r *request) authenticate() error {
	token := strings.TrimPrefix(r.http.Header.Get("Authorization"), "Bearer ")
	err := r.db.Where("token = ? AND (expires_at IS NULL OR expires_at > ?)", token, r.now()).First(&r.session).Error
	if err == nil {
		err = r.db.Where("tenant_id = ?", r.tenant.ID).First(&r.user, r.session.UserID).Error
	}
	if errors.Is(err, gorm.ErrRecordNotFound) {
		return errSignedOut
	}
	return err
}

// now is in one zone, because SQLite compares times as text.
func (r *request) now() time.Time { return r.db.NowFunc().UTC() }

// openSession gives the caller another token, which expires.
func openSession(r *request) (Session, error) {
	lifetime, err := time.ParseDuration(cmp.Or(r.http.FormValue("lifetime"), "1h"))
	if err != nil || lifetime <= 0 {
		return Session{}, refusal{http.StatusBadRequest, "lifetime must be a positive duration, such as 30m"}
	}
	expiry := r.now().Add(lifetime)
	session := Session{Token: rand.Text(), UserID: r.user.ID, ExpiresAt: &expiry}
	err = r.db.Create(&session).Error
	return session, err
}

// closeSession ends the caller's session at once, on every replica.
func closeSession(r *request) (struct{}, error) {
	return struct{}{}, r.db.Delete(&r.session).Error
}
