package catalog_test

import (
	"database/sql"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/unicode/norm"

	"github.com/kasket-go/kasket/internal/catalog"
	"github.com/kasket-go/kasket/internal/sqltext"
	"github.com/kasket-go/kasket/test/testenv"
)

var samples = flag.Int("samples", 400, "random strings for each collation")

// alphabets are small, so that random strings are often equal.
var alphabets = []string{
	"aAáÁåäæÆeEé\u0301\u030a\u0308", "sSßẞſfiﬁIıİ\u0307", "lL·\u0387ŀĿ", "cChHdzžǆǅ",
	"a \u00a0\u3000\t\x00\x01\u200b\u00ad\ufeff\u200d", "1¹①½/⁄2?\ufffd", "иИйЙіїеё\u0306\u0308\u0334\u0323",
	"σςΣάα\u0345ι",
	"กขเแไาำ\u0e4d\u0e48", "ກຂເແາຳ\u0ecd\u0ec8", "ꪀꪵꪶᦀᦵᦶ", "اآأإويؤئ\u0653\u0654\u0655ـﻻل",
	"কোৌ\u09c7\u09be\u09d7", "ொோ\u0bc6\u0bbe\u0bd7ஒஔ",
	"ೊೋ\u0cc6\u0cc2\u0cd5", "ཀ\u0f71\u0f72\u0f73\u0f80\u0fb2\u0f77", "ဥဦ\u102e", "가각\u1100\u1161\u11a8ㄱ",
	"かがカｶ\u3099ﾞーゝ",
	"日⽇㊐本豈豈𠀀", "😀😁👍🏽❤\ufe0f\ufffd",
}

// lookalikes returns random strings, each in several spellings.
func lookalikes() (texts []string) {
	random := rand.New(rand.NewPCG(1, 2))
	for n := range *samples {
		letters := []rune(alphabets[n%len(alphabets)])
		text := make([]rune, 1+random.IntN(4))
		for i := range text {
			text[i] = letters[random.IntN(len(letters))]
		}
		s := string(text)
		texts = append(texts, s, s+" ", strings.ToUpper(s), norm.NFKD.String(s), norm.NFC.String(s), s+"\u200b",
			string(text[:1])+"\x01"+string(text[1:]), string(text[1:])+string(text[:1]))
	}
	return texts
}

func TestValuesThatMySQLTakesAsEqualFoldAlike(t *testing.T) {
	for _, kind := range []string{testenv.MariaDB, testenv.MySQL} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db := testenv.NewDatabase(t, kind).Open(t, nil)
			pool, err := db.DB()
			require.NoError(t, err)
			var collations []string
			list := "SELECT collation_name FROM information_schema.collations"
			if kind == testenv.MariaDB {
				list = "SELECT full_collation_name FROM information_schema.collation_character_set_applicability"
			}
			require.NoError(t, db.Raw("SELECT * FROM ("+list+") c").Scan(&collations).Error)

			var columns, copies []string
			for _, name := range collations {
				sampled := !strings.HasSuffix(name, "_bin") || name == "utf8mb4_bin" || name == "latin1_bin"
				if catalog.Trusts(name) && sampled {
					charset, _, _ := strings.Cut(name, "_")
					columns = append(columns, fmt.Sprintf("%s varchar(30) COLLATE %[1]s", name))
					copies = append(copies, fmt.Sprintf("%s = CONVERT(original USING %s)", name, charset))
				}
			}
			require.Greater(t, len(columns), 10)
			texts := lookalikes()
			rows := make([]map[string]any, len(texts))
			for i, text := range texts {
				rows[i] = map[string]any{"original": text}
			}
			const create = "CREATE TABLE texts (original varchar(30) COLLATE utf8mb4_bin, %s)"
			require.NoError(t, db.Exec(fmt.Sprintf(create, strings.Join(columns, ","))).Error)
			require.NoError(t, db.Table("texts").CreateInBatches(rows, 5000).Error)
			require.NoError(t, db.Exec("UPDATE IGNORE texts SET "+strings.Join(copies, ",")).Error)

			c, err := catalog.Load(t.Context(), pool, sqltext.MySQL)
			require.NoError(t, err)
			table, err := c.Resolve(t.Context(), pool, sqltext.Name{Table: "texts"})
			require.NoError(t, err)
			for _, column := range table.Columns[1:] {
				t.Run(column.Name, func(t *testing.T) { checkFolds(t, pool, column) })
			}
		})
	}
}

// checkFolds has the server rank a column's values, which gives equal ones one rank.
func checkFolds(t *testing.T, pool *sql.DB, column *catalog.Column) {
	ranks := fmt.Sprintf("SELECT %s, DENSE_RANK() OVER (ORDER BY %[1]s) FROM texts", column.Name)
	rows, err := pool.QueryContext(t.Context(), ranks)
	require.NoError(t, err)
	defer rows.Close()
	type sample struct{ text, folded string }
	first, folds, total, declined, wrong := map[int]sample{}, map[string]bool{}, 0, 0, []string(nil)
	for ; rows.Next(); total++ {
		var (
			text string
			rank int
		)
		require.NoError(t, rows.Scan(&text, &rank))
		folded, ok := column.AppendEqualityKey(t.Context(), pool, nil, text)
		if earlier, seen := first[rank]; !ok {
			declined++
		} else if !seen {
			first[rank], folds[string(folded)] = sample{text, string(folded)}, true
		} else if earlier.folded != string(folded) && len(wrong) < 6 {
			wrong = append(wrong, fmt.Sprintf("%+q = %+q", earlier.text, text))
		}
	}
	require.NoError(t, rows.Err())
	require.Empty(t, wrong)
	require.Less(t, declined, total*2/3)
	require.Greater(t, len(folds), len(first)/5, "unequal values should mostly fold apart")
}
