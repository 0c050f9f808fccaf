// Package bench holds the benchmarks of "make bench". Each times kasket and its
// baselines in alternating rounds, and prints their ratios, which travel between
// machines far better than times do.
package bench
