package rowset

import "database/sql/driver"

// DriverRows returns v as a driver would.
func DriverRows(v *Values) driver.Rows { return &cursor{Values: v} }
