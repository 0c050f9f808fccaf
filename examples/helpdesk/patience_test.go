package main

import "github.com/kasket-go/kasket/test/apptest"

func init() { apptest.BePatient() }
