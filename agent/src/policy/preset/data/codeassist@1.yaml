# Calls Gemini's models under a Google login, and judges each request. It also reads the account's
# plan, quota and managed settings. Signing up and changing settings are left out.
#
# A project's owner can log the prompts that are sent to it, so no request may name another project.
exclusive: true
takes:
  host: [cloudcode-pa.googleapis.com]
  project: []
parts:
  - name: api
    host: <host>
    credential: true
    read:
      needs: [project]
      model: {api: codeassist, project: <project>}
      json:
        requests:
          # An `allow` rule would let a query name a project, as in `?$userProject=other`.
          "GET /v1internal:getCodeAssistGlobalUserSetting": {}
          "POST /v1internal:fetchAdminControls":
            body:
              values: {project: [<project>]}
          "POST /v1internal:listExperiments":
            body:
              any:
                - metadata.ideName
                - metadata.ideVersion
                - metadata.platform
                - metadata.pluginType
                - metadata.updateChannel
              values: {project: [<project>], metadata.duetProject: [<project>]}
              optional: [metadata.duetProject]
          # With no project, this asks for the account's own.
          "POST /v1internal:loadCodeAssist":
            body:
              any: [metadata.ideType, metadata.platform, metadata.pluginType, mode]
              values: {cloudaicompanionProject: [<project>], metadata.duetProject: [<project>]}
              optional: [cloudaicompanionProject, metadata.duetProject]
          "POST /v1internal:retrieveUserQuota":
            body:
              any: [userAgent]
              values: {project: [<project>]}
