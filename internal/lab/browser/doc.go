// Package browser tests the page of qos/admin in headless Chromium. To keep its
// screenshots, of which search-wide.png is docs/img/admin.png, install a
// font for Chinese (fonts-noto-cjk on Debian) and run:
//
//	go test ./browser -screenshots /tmp/shots
package browser
