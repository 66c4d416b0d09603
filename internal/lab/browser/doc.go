// Package browser tests the page of qos/admin in headless Chromium. To keep its
// screenshots, which include the one in the docs:
//
//	go test ./browser -screenshots /tmp/shots
package browser
