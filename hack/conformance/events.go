package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// An events script records events through a real broadcaster, and shows each write that the server gets.
type events struct {
	journal
	broadcaster record.EventBroadcaster
	stored      map[string]object
	lastCreated object
	// The status with which to refuse the next write.
	refusal int
}

func newEvents() subject {
	e := &events{broadcaster: record.NewBroadcaster(), stored: map[string]object{}}
	e.broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: connect(e).Events("")})
	return e
}

func (e *events) step(verb, rest string) []string {
	words := strings.Fields(rest)
	switch verb {
	case "Normal", "Warning":
		component, host, _ := strings.Cut(words[0], "@")
		recorder := e.broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: component, Host: host})
		recorder.Event(reference(words[1]), verb, words[2], words[3])
	case "sleep":
		pass(seconds(words[0]))
	case "expire":
		clear(e.stored)
	case "refuse":
		e.refusal = number(words[0])
	case "reporter":
		e.note("", "%s@%s", text(e.lastCreated, "reportingComponent"), text(e.lastCreated, "reportingInstance"))
	default:
		panic("unknown step " + verb)
	}
	pass(time.Millisecond)
	return e.take()
}

func (e *events) RoundTrip(request *http.Request) (*http.Response, error) {
	body := decode[object](string(must(io.ReadAll(request.Body))))
	name := path.Base(request.URL.Path)
	if request.Method == http.MethodPost {
		name = text(body, "metadata", "name")
		e.note("", "POST %s %s", request.URL.Path, summarize(body))
		e.stored[name], e.lastCreated = body, body
	} else {
		e.note("", "%s %s %s %s", request.Method, request.URL.Path, request.Header.Get("Content-Type"), must(json.Marshal(body)))
	}
	if code := e.refusal; code != 0 {
		e.refusal = 0
		delete(e.stored, name)
		return respond(code, status(fmt.Sprint(code), "")), nil
	}
	if e.stored[name] == nil {
		return respond(404, status("404", "NotFound")), nil
	}
	maps.Copy(e.stored[name], body)
	return respond(200, e.stored[name]), nil
}

func (e *events) stop() {
	e.broadcaster.Shutdown()
}

// reference reads NAMESPACE/NAME:UID:VERSION:FIELD. Without a namespace it is a Node, and otherwise a Pod.
func reference(word string) *corev1.ObjectReference {
	parts := strings.Split(strings.Replace(word, "/", ":", 1), ":")
	kind := map[bool]string{true: "Node", false: "Pod"}[parts[0] == ""]
	fields := object{"namespace": parts[0], "name": parts[1], "uid": parts[2], "resourceVersion": parts[3], "fieldPath": parts[4]}
	reference := decode[*corev1.ObjectReference](string(must(json.Marshal(fields))))
	reference.APIVersion, reference.Kind = "v1", kind
	return reference
}

func summarize(event object) string {
	words := []string{text(event, "metadata", "name")}
	for _, field := range []string{"type", "reason", "message", "count", "firstTimestamp", "lastTimestamp", "source", "involvedObject"} {
		words = append(words, string(must(json.Marshal(event[field]))))
	}
	return strings.Join(words, " ")
}

func text(value any, fields ...string) string {
	for _, field := range fields {
		value = value.(object)[field]
	}
	found, _ := value.(string)
	return found
}
