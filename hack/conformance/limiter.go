package main

import (
	"fmt"
	"strings"
)

// A bareLimiter is a rate limiter with no queue around it.
type bareLimiter struct{ limiter }

func newLimiter() subject { return &bareLimiter{} }

func (l *bareLimiter) step(verb, rest string) []string {
	switch verb {
	case "exponential":
		words := append([]string{verb}, strings.Fields(rest)...)
		l.limiter = parseLimiter(&words)
	case "when":
		// "when a 70 times" is answered with the last delay.
		words := strings.Fields(rest)
		if len(words) > 1 {
			for range number(words[1]) - 1 {
				l.When(words[0])
			}
		}
		return []string{fmt.Sprintf("wait %d ms", l.When(words[0]).Milliseconds())}
	case "forget":
		l.Forget(rest)
	case "num_requeues":
		return []string{fmt.Sprint(l.NumRequeues(rest))}
	default:
		panic("unknown step " + verb)
	}
	return nil
}

func (l *bareLimiter) stop() {}
