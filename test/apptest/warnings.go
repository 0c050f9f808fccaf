package apptest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"gorm.io/gorm/logger"
)

// warningRecorder is a silent logger that gives its App the plugin's warnings.
type warningRecorder struct {
	logger.Interface
	app *App
}

func (r warningRecorder) LogMode(logger.LogLevel) logger.Interface { return r }

func (r warningRecorder) Warn(_ context.Context, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	if !strings.HasPrefix(message, "kasket") {
		return // GORM's own
	}
	r.app.mu.Lock()
	defer r.app.mu.Unlock()
	r.app.warnings = append(r.app.warnings, message)
}

// Warnings returns all that the plugin has logged through GORM's logger.
func (a *App) Warnings() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.warnings)
}

// WarnedOnce checks that the plugin has logged one warning in all, which matches pattern in any letter case.
func (a *App) WarnedOnce(pattern string) {
	a.T.Helper()
	warnings := a.Warnings()
	require.Len(a.T, warnings, 1, "warnings")
	require.Regexp(a.T, "(?i)"+pattern, warnings[0])
}
