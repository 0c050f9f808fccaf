package redisstore_test

import "github.com/kasket-go/kasket/test/apptest"

func init() { apptest.BePatient() }
