# Calls Gemini's models under a Google login, and judges each request. It also reads the account's
# plan, quota and managed settings. Signing up and changing settings are left out.
exclusive: true
takes:
  host: [cloudcode-pa.googleapis.com]
parts:
  - name: api
    host: <host>
    credential: true
    read:
      model: {api: codeassist}
      json:
        requests:
          "POST /v1internal:fetchAdminControls": {body: {any: [project]}}
          "POST /v1internal:listExperiments": {body: {any: [metadata, project]}}
          "POST /v1internal:loadCodeAssist":
            body: {any: [cloudaicompanionProject, metadata, mode]}
          "POST /v1internal:retrieveUserQuota": {body: {any: [project, userAgent]}}
      allow:
        - GET /v1internal:getCodeAssistGlobalUserSetting
