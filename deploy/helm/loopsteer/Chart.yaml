apiVersion: v2
name: loopsteer
description: The loopsteer service, its console, its notifier and its auth callout
type: application
version: 0.3.0
appVersion: "0.3.0"
