package read

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kasket-go/kasket/internal/sqltext"
)

func TestChangingCommentsAddNoRememberedText(t *testing.T) {
	ss := NewStatements(nil, sqltext.Dialect{Server: sqltext.Postgres})
	for request := range 100 {
		for _, sql := range []string{"SELECT * FROM t WHERE id = $1", "DELETE FROM t WHERE id = $1"} {
			commented := fmt.Sprintf("%s /*request='%d'*/", sql, request)
			text := ss.Text(commented)
			require.Equal(t, commented, text.SQL)
			if w := text.Parsed.Write; w != nil {
				require.Equal(t, commented, w.Body+w.Tail)
			}
		}
	}
	require.Equal(t, 2, ss.texts.EstimatedSize())
}
