package kasket

import (
	"fmt"
	"strings"

	"gorm.io/gorm/schema"
)

// An entry's key holds the library's version, the driver's settings, the
// table's definition and the model's fields. So an upgrade, a migration or a new
// build finds none of the older entries, which expire by themselves.

// version is a variable so that a test can link another.
var version = "0.1.0"

// describeStruct returns a text that changes with the model's fields.
func describeStruct(model *schema.Schema) string {
	var b strings.Builder
	for _, field := range model.Fields {
		if field.DBName != "" {
			fmt.Fprintf(&b, "%q %s %s;", field.DBName, field.Name, field.FieldType)
		}
	}
	return b.String()
}
