# The fields are listed: `attachmentLinkURL` and the imports fetch a URL, `issueShare` lets others in, and
# `webhooks` and the sessions are the workspace's own.
parts:
  - name: api
    host: api.linear.app
    credential: true
    read:
      graphql:
        query:
          [attachment, attachments, comment, comments, cycle, cycles, document, documents, issue, issueLabel,
           issueLabels, issuePriorityValues, issueRelation, issueRelations, issueVcsBranchSearch, issues,
           project, projectMilestone, projectMilestones, projects, searchDocuments, searchIssues,
           searchProjects, team, teams, user, users, viewer, workflowState, workflowStates]
    comment:
      graphql:
        mutation: [commentCreate, reactionCreate]
    write:
      graphql:
        mutation:
          [attachmentCreate, commentResolve, commentUpdate, issueAddLabel, issueCreate, issueRelationCreate,
           issueRemoveLabel, issueUpdate]
