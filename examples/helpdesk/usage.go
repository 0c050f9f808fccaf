package main

import (
	"net/http"

	"gorm.io/gorm"
)

// meter counts a request against the tenant's plan. The counter has a table of
// its own, so that its writes do not expire the tenant's row.
func (r *request) meter() error {
	err := r.db.Model(&Usage{TenantID: r.tenant.ID}).Update("used", gorm.Expr("used + ?", 1)).Error
	if err != nil {
		return err
	}
	if err := r.db.First(&r.usage, r.tenant.ID).Error; err != nil {
		return err
	}
	if r.usage.Used > r.tenant.Plan.MaxRequests {
		return refusal{http.StatusTooManyRequests, "the plan allows no more requests"}
	}
	return nil
}

func showUsage(r *request) (Usage, error) { return r.usage, nil }
